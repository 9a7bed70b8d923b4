"""What steps depend on besides files: aitbuild's own code, and the manifest's keys."""

import os
from typing import Any

from aitbuild import __version__
from aitbuild.engine.digests import Digests, digest_text
from aitbuild.support.files import PACKAGE

# No step runs the first two, which the import contract ensures. Only the export runs the third, and observes it.
_NOT_IN_STEPS = tuple(f"{PACKAGE}/{package}/" for package in ("cli", "commands", "frontend"))


def own_files() -> list[str]:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(PACKAGE) for name in names)
    return sorted(path for path in paths if path.endswith(".py") and not path.startswith(_NOT_IN_STEPS))


def own_code(digests: Digests) -> dict[str, str]:
    """A digest of the code that steps run. SCons's signature of an action leaves out the functions that it calls."""
    return {"aitbuild": digest_text(__version__ + "".join(map(digests.of, own_files())))}


def manifest_facts(keys: dict[str, Any], prefix: str = "") -> dict[str, str]:
    facts: dict[str, str] = {}
    for key, value in keys.items():
        if isinstance(value, dict) and prefix != "model.args.":
            facts |= manifest_facts(value, f"{prefix}{key}.")
        else:
            facts[f"the manifest's {prefix}{key}"] = repr(value)
    return facts
