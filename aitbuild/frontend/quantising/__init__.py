"""Quantised weights: our own quantiser, and the models and checkpoints that come quantised."""
