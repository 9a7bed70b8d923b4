"""The errors that users see. Each message names the cause and the place."""


class Error(Exception):
    """A build, verification or call failed."""

    exit_status = 1


class CallError(Error):
    """A function of a library's C API failed."""

    status = 0  # its ait_status


class UsageError(Error):
    """A manifest, a target file or a command line is wrong."""

    exit_status = 2
