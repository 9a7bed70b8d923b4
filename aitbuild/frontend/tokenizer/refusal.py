"""The error for a part of a tokenizer that a library could not match exactly."""

from aitbuild.support.errors import Error


class UnmatchedError(Error):
    """Its message names the part. The caller adds the tokenizer's name, and what to do."""
