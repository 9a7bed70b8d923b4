"""The command line in this process, which saves starting Python, and lets a test patch it."""

import contextlib
import io
import json

from aitbuild.cli.main import main


def run(folder, *words, status=0):
    """Returns what it printed, on both streams."""
    output = io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            found = main(list(map(str, words)))
        except SystemExit as error:
            found = error.code
    assert found == status, output.getvalue()
    return output.getvalue()


def answer(folder, *words, status=0):
    output = run(folder, *words, "--json", status=status)
    return json.loads(output[output.rindex('{\n "format"') :])
