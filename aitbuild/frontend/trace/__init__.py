"""Tracing a model with torch.export, proving its conditions on sizes, and importing the trace into the IR."""
