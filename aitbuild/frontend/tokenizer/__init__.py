"""Compiles a tokenizer into the tables that static/tokenizer walks."""
