"""What a step turned out to depend on while it ran."""

from dataclasses import dataclass, field

from aitbuild.stamps import Stamp


@dataclass
class Observations:
    files: dict[str, Stamp | None] = field(default_factory=dict)  # each as it was when it was read
    probes: set[str] = field(default_factory=set)  # paths of which only the presence matters
    listings: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    checkpoints: set[str] = field(default_factory=set)  # the files that were read only as weights
    is_reload: bool = False  # it only loaded weights, so what the last full run saw still counts
