"""Plumbing that knows nothing of models: errors, files, child processes and threads."""
