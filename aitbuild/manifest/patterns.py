"""Lists of modules, by path or pattern, as `keep_float32` has them."""

from collections.abc import Sequence

from aitbuild.formats.origins import Origin, any_matches
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.project import Project
from aitbuild.manifest.reading import Key


def origins_matching(
    patterns: Sequence[str], origins: Sequence[Origin], project: Project, key: Key, other_paths: Sequence[str] = ()
) -> frozenset[int]:
    """Their numbers. Each pattern must match one of them, or one of the other paths."""
    found: set[int] = set()
    for position, pattern in enumerate(patterns):
        numbers = {number for number, origin in enumerate(origins) if origin.lies_in(pattern)}
        if not numbers and not any_matches(other_paths, pattern):
            known = dict.fromkeys([*(module for origin in origins for module in origin.modules), *other_paths])
            message = f"no module that the model runs matches '{pattern}'{suggestion(pattern, known)}"
            raise project.error((*key, position), message)
        found |= numbers
    return frozenset(found)
