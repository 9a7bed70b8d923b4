"""Running the model in PyTorch: the results that a library must match, and checks that its trace is true to it."""
