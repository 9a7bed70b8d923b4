"""`aitbuild.load`: calling a built library from Python. It imports nothing of the compiler."""
