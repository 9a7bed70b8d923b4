"""This machine and its compilers: finding them, and the steps that run them."""
