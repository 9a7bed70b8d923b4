"""Finds out what an export reads. docs/architecture.md, "Observed reads", has the design."""
