"""The files that users write: manifests and target files."""
