"""Loading a model and its checkpoint, and calling it with the manifest's inputs."""
