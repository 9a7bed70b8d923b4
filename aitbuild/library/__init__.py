"""A model as a library: its functions' kernels, its weights and state, and the text of its header and host file."""
