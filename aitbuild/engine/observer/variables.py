"""The environment variables that say how a build was started, and nothing about the model."""

import re

# These differ between two commands of one user, so they never count as a part of the whole environment.
_PER_COMMAND = (
    r"_|(OLD)?PWD|SHLVL|MAKE(FLAGS|LEVEL|OVERRIDES|_TERMOUT|_TERMERR)|MFLAGS|SCONS\w*|AITBUILD_\w+|COLUMNS|LINES"
    r"|(COLOR)?TERM\w*|TMUX\w*|STY|WINDOWID|SSH_\w+|XDG_SESSION_\w+|PYTEST_CURRENT_TEST"
)
# Libraries read these to find their terminal, language, tools, threads, scratch space and credentials.
_AMBIENT = (
    r"(NO|FORCE|CLI)_?COLOR\w*|TTY_\w+|DISPLAY|CI|LANG(UAGE)?|LC_\w+|PATH|SHELL|USER(NAME)?|L(OG)?NAME"
    r"|PYTHON(?!OPTIMIZE)\w*|T(MPDIR|EMP|MP)|TORCHINDUCTOR_\w+|TRITON_\w+|(G?OMP|KMP|MKL|OPENBLAS|RAYON)_\w+"
    r"|CUDA_(VISIBLE_DEVICES|MODULE_LOADING)|(?i:\w+_proxy)|\w+_TOKEN"
)


def is_per_command(name: str) -> bool:
    return re.fullmatch(_PER_COMMAND, name) is not None


def is_ambient(name: str) -> bool:
    """Such a variable does not count where a framework or native code reads it."""
    return re.fullmatch(f"{_PER_COMMAND}|{_AMBIENT}", name) is not None
