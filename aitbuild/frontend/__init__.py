"""From a PyTorch model to the IR. This is the only part of the compiler that imports torch."""
