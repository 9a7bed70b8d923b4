"""What a step turned out to depend on while it ran."""

from dataclasses import dataclass, field

from aitbuild.support.stamps import Stamp

DISTRIBUTIONS = "*-info"  # in place of a module's name: the folders that describe installed packages


@dataclass
class Observations:
    """A relative path starts from the step's folder."""

    # Each file whose content matters, with its stamp when it was read. With None, it counts as the step left it.
    files: dict[str, Stamp | None] = field(default_factory=dict)
    stamps: set[str] = field(default_factory=set)  # paths whose size and times matter
    probes: set[str] = field(default_factory=set)  # paths of which only the presence matters
    links: set[str] = field(default_factory=set)  # paths of which it matters where they lead
    listings: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)  # where Python looked for one: the folder and the module's name
    variables: set[str] = field(default_factory=set)
    reads_environment: bool = False  # all of it
    unsteady: set[str] = field(default_factory=set)  # the paths above that something else changed meanwhile
    blind_spots: set[str] = field(default_factory=set)  # why the step may depend on more, and so must always run
    checkpoints: set[str] = field(default_factory=set)  # the files that were read only as weights
    is_reload: bool = False  # it only loaded weights, so what the last full run saw still counts
