"""Decides which nodes share a kernel.

Nodes are taken in order. Each joins the latest group that it depends on, if it reads that group's
members only where the kernel is at that moment. Otherwise it starts a group, or it stays an
expression that its users repeat. Joining the latest group can never make a cycle.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from aitbuild.ir import graph as ir
from aitbuild.ir import loops, ops, views
from aitbuild.ir.elements import ELEMENTWISE, chosen_point, element, load
from aitbuild.ir.graph import LEAVES, Graph, Node, Region, View, ancestors
from aitbuild.ir.index import ZERO, Coord, Index, product
from aitbuild.ir.scalar import COST, Apply, Expr, Guard, Load, from_index, loads, walk
from aitbuild.ir.shapes import Point, Shape, coords, flatten, unflatten
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.group import Group, Placed
from aitbuild.kernels.common.spec import Spec
from aitbuild.schedule.concatenation import parts_in_place
from aitbuild.schedule.long_rows import Deviations, shortened
from aitbuild.schedule.pairs import pair_distance
from aitbuild.schedule.partials import split_reduction

_REPEATABLE_COST = 11  # below one exp or division of a loaded value
_INLINE_COST = 100
_MOST_MEMBERS = 48
_TOO_LONG = "a reduction's rows are too long for one block each"
_FINISHES = "it finishes a reduction that the kernel before it began"


@dataclass
class Fused:
    groups: list[Group] = field(default_factory=list)
    destinations: dict[Node, tuple[Node, Index]] = field(default_factory=dict)  # written into another, at an offset
    aliases: dict[Node, Node] = field(default_factory=dict)  # tensors that take over another's memory
    slots: dict[Node, Index] = field(default_factory=dict)  # which of a carried value's two buffers a tensor lies in
    provenance: dict[Node, Node] = field(default_factory=dict)  # for a node that fusion added, the one that it serves


def fuse(graph: Graph, machine: Capabilities) -> Fused:
    return _Fusion(graph, machine).run()


class _Fusion:
    def __init__(self, graph: Graph, machine: Capabilities) -> None:
        self._graph = graph
        self._machine = machine
        self._fused = Fused()
        self._owner: dict[Node, Group] = {}
        self._inlined: dict[tuple[Node, Point], Expr] = {}
        self._shortened: dict[tuple[Node, ir.Reduce], Node] = {}
        self._local_sums: dict[tuple[Node, int], Node] = {}
        self._concatenated: set[Node] = set()  # the tensors that are written into a concatenation
        self._bodies = loops.nodes_by_region(graph)
        self._region: Region | None = None
        operands = (operand for node in graph.nodes for operand in machine.stored_operands(node))
        self._must_store = {*graph.results, *graph.checks, *operands}

    def run(self) -> Fused:
        for node in _tables_first(self._bodies[None], self._machine):
            self._add(node)
        self._add_assignments()
        return self._fused

    def _add(self, node: Node) -> None:
        if kind := self._machine.kind_for(node):
            return self._add_scatter(node, kind) if isinstance(node.op, ir.Scatter) else self._add_anchor(node, kind)
        match op := node.op:
            case ir.Reduce():
                self._add_reduction(node, node.args[0], op)
            case ir.Loop():
                self._add_loop(node)
            case ir.Map() | ir.Concat() | ir.Gather() | ir.Check():
                self._add_elementwise(node)
            case _ if not isinstance(op, (View, ir.Carried, ir.Final, ir.Stacked, ir.Assign, *LEAVES)):
                raise TypeError(f"no kernel kind of this back end takes {node}")

    def _add_anchor(self, node: Node, kind: type[Spec]) -> None:
        self._owner[node] = group = self._start(node.shape, f"{node.op.noun} has a main loop of its own", kind)
        group.anchor = node
        for name in (name for name in node.op.operands if name not in kind.stored_names(node)):
            group.prologues[name] = self._read(node.operand(name), coords(node.operand(name).shape))
        if kind.has_epilogue:
            group.points[node] = coords(node.shape)

    def _add_reduction(self, node: Node, source: Node, op: ir.Reduce) -> None:
        point, axes = coords(source.shape), op.axes
        value = self._read(source, point)
        group = self._latest(value)
        if group is not None and source is node.args[0] and (rest := self._start_in_epilogue(node, group)):
            return self._add_reduction(node, rest, op)
        if terms := self._deviations_in_one_pass(node, source, op):
            return self._add_reduction(node, terms, op)
        if shorter := shortened(source, op, self._machine):
            self._fused.provenance[shorter], self._shortened[source, op] = node, shorter
            parts = element(shorter, coords(shorter.shape), self._read)
            first = self._beside(shorter.shape, (), parts) or self._start(shorter.shape, _TOO_LONG)
            self._join(shorter, first, coords(shorter.shape), parts)
            return self._add_reduction(node, shorter, op)
        if source in self._fused.provenance and (sibling := self._beside(source.shape, axes, value)):
            group = sibling
        elif reason := self._reason_against_reducing(source, axes, value, group):
            group = self._start(source.shape, reason)
        assert group is not None
        group.reduced_axes = axes
        self._join(node, group, tuple(ZERO if axis in axes else i for axis, i in enumerate(point)), value)

    def _deviations_in_one_pass(self, node: Node, source: Node, op: ir.Reduce) -> Node | None:
        """Adds their local sums to the kernel that shortened the mean's rows. Returns what is then left to reduce."""
        deviations = Deviations.under(source, op)
        if deviations is None or (sums := self._shortened.get((deviations.x, op))) is None:
            return None
        powers = range(1, deviations.power + 1)
        for power in (power for power in powers if (sums, power) not in self._local_sums):
            local = self._local_sums[sums, power] = deviations.local_sums(sums, power)
            self._fused.provenance[local], point = node, coords(local.shape)
            self._join(local, self._owner[sums], point, element(local, point, self._read))
        return deviations.terms(sums, *(self._local_sums[sums, power] for power in powers))

    def _beside(self, shape: Shape, axes: tuple[int, ...], value: Expr) -> Group | None:
        """A kernel of another long reduction, which can do this one's work too: a norm's two sums share their loads."""
        owners = (self._owner[read.source].number for read in loads(value) if read.source in self._owner)
        for group in self._fused.groups[max(owners, default=-1) + 1 :]:
            is_alike = (group.shape, group.reduced_axes, group.region) == (shape, axes, self._region)
            if is_alike and group.reason in (_TOO_LONG, _FINISHES) and len(group.points) < _MOST_MEMBERS:
                return group
        return None

    def _reason_against_reducing(self, source: Node, axes: tuple[int, ...], value: Expr, group: Group | None) -> str:
        if source in self._fused.provenance:
            return _FINISHES
        if group is not None and group.anchor is not None:
            return f"a reduction needs whole rows, and it follows {group.anchor.op.noun}, which works in pieces"
        if group is not None and group.reduced_axes not in ((), axes):
            return "the kernel that it follows reduces other axes"
        return "" if group and group.shape == source.shape and self._fits(value, group) else _misfit(group, source)

    def _start_in_epilogue(self, node: Node, group: Group) -> Node | None:
        """Lets a matmul reduce pieces of its result. Returns what is then left to reduce."""
        [source] = node.args
        if (point := group.point_of(source)) is None or self._is_broadcast(node):
            return None
        if (split := split_reduction(node, group, point, self._read(source, point), self._machine)) is None:
            return None
        partial, rest = split
        group.partials.append(partial)
        self._owner[partial.target] = group
        return rest

    def _is_broadcast(self, node: Node) -> bool:
        """As a norm's sums are, which one kernel over whole rows serves better."""
        users = (user for user in self._graph.users[node] if isinstance(user.op, ir.Map | View))
        return any(user.size.high > node.size.high or self._is_broadcast(user) for user in users)

    def _add_elementwise(self, node: Node) -> None:
        value = element(node, coords(node.shape), self._read)
        if (group := self._latest(value)) is not None and not (group.anchor and self._is_term_of_norm(node)):
            for point in _possible_points(node, group):
                if self._fits_or_pairs(placed := element(node, point, self._read), group):
                    return self._join(node, group, point, placed)
        cost = 0 if isinstance(node.op, ir.Unpacked) else _cost(value)
        if node in self._must_store or cost > _INLINE_COST or (cost > _REPEATABLE_COST and self._reads(node) > 1):
            if isinstance(node.op, ir.Concat) and self._concatenate_in_place(node):
                return
            need = "must be in memory" if node in self._must_store else "costs too much to compute again in its readers"
            reason = f"{_misfit(group, node)}, and its result {need}"
            self._join(node, self._start(node.shape, reason), coords(node.shape), value)

    def _concatenate_in_place(self, node: Node) -> bool:
        """Says whether it does. Kernels for few rows gain more by joining each other: see joining.py."""

        def writer_of(source: Node) -> Group | None:
            group = self._owner.get(source.base)
            if group is None or group.region is not self._region or source.base in self._concatenated:
                return None
            has_room = not group.kind.has_pairs and len(group.points) < _MOST_MEMBERS
            return group if has_room and group.point_of(source) is not None else None

        if any(kind and kind.has_pairs for kind in map(self._machine.kind_for, self._graph.readers(node))):
            return False
        groups = []
        for part in parts_in_place(node, writer_of, len(self._fused.groups)):
            group = part.writer or self._start(part.source.shape, "it copies a part into a concatenation")
            point = group.point_of(part.source) if part.writer else coords(group.shape)
            assert point is not None
            copy = ops.copy(part.source, node.dtype)
            self._join(copy, group, point, element(copy, point, self._read))
            self._fused.destinations[copy], self._fused.provenance[copy] = (node, part.start), node
            self._concatenated.add(part.source.base)
            groups.append(group)
        if groups:
            self._owner[node] = max(groups, key=lambda group: group.number)
        return bool(groups)

    def _is_term_of_norm(self, node: Node) -> bool:
        """The norm's kernel loads the operand in any case, so an epilogue need not store its square too."""
        match node.args, self._graph.users[node]:
            case (operand, *same), [user] if isinstance(user.op, ir.Reduce) and set(same) <= {operand}:
                return operand in self._owner and user in ancestors(self._graph.users[operand], self._owner)
        return False

    def _add_scatter(self, node: Node, kind: type[Spec]) -> None:
        """It works in place: on the state or the input itself, if nothing else needs what that held."""
        assert isinstance(node.op, ir.Scatter)
        base, updates, *indices = node.args
        others = [user for user in self._graph.users[base] if user is not node]
        is_assigned = [(user.op, user.args) for user in others] == [(ir.Assign(), (base, node))]
        is_in_place = is_assigned and base not in node.args[1:] and base.dtype == node.dtype
        self._fused.aliases[node] = base if is_in_place else self._stored(ops.copy(base, node.dtype))
        if is_in_place and self._scatter_in_epilogue(node):
            return
        self._owner[node] = group = self._start(updates.shape, "a scatter writes at places that the data chooses", kind)
        point = coords(updates.shape)
        group.anchor, group.prologues["updates"] = node, self._read(updates, point)
        group.place = flatten(chosen_point(node.op, node, indices, point, self._read), node.shape)

    def _scatter_in_epilogue(self, node: Node) -> bool:
        """Lets the matmul that computes a scatter's updates write them too, as into a cache. Says whether it does."""
        op, (_, updates, *indices) = node.op, node.args
        assert isinstance(op, ir.Scatter)
        group = self._latest(self._read(updates, coords(updates.shape)))
        if group is None or not group.kind.has_pairs or op.kind != "set":
            return False
        if any(self._owner[check].number >= group.number for check in self._graph.checks if check in self._owner):
            return False  # a failed check leaves the state as it was
        own = group.point_of(updates)
        for point in _possible_points(updates, group) if own is None else [own]:
            place = flatten(chosen_point(op, node, indices, point, self._read), node.shape)
            chooser = self._latest(from_index(place))
            is_known = chooser is None or chooser.number < group.number
            # Only the updates of one column may then meet in one place.
            unfollowed = (position for axis, position in enumerate(point) if axis not in op.axes)
            is_by_row = all(Coord(group.shape[-1], "i1") not in position.atoms for position in unfollowed)
            if is_known and is_by_row and self._fits_or_pairs(update := self._read(updates, point), group):
                group.scatters.append(Placed(node, place, update))
                self._owner[node] = group
                return True
        return False

    def _add_loop(self, loop: Node) -> None:
        """A carried value has two buffers. Each step reads one and writes the other."""
        parts, outer = loops.Parts.of(loop), self._region
        step, fused = parts.region.as_index, self._fused
        for carried in parts.carried:
            self._owner[carried] = self._copy_into_slot(carried, ZERO, carried.args[0])
            fused.slots[carried] = step % 2
        self._region = parts.region
        for node in self._bodies[parts.region]:
            self._add(node)
        for carried, following in zip(parts.carried, parts.following, strict=True):
            self._copy_into_slot(carried, (step + 1) % 2, following)
        results = self._graph.users[loop]
        for result in results:
            if isinstance(result.op, ir.Stacked):
                value = parts.collected[result.op.number]
                fused.destinations[self._stored(ops.copy(value, result.dtype))] = result, step * value.size
            elif isinstance(result.op, ir.Final):
                fused.aliases[result], fused.slots[result] = parts.carried[result.op.number], parts.region.steps_run % 2
        self._owner |= dict.fromkeys(results, fused.groups[-1])
        self._region = outer

    def _add_assignments(self) -> None:
        """Every new value is complete before the first old one is overwritten."""
        pairs = (node.args for node in self._graph.assignments)
        copies = {x: self._stored(ops.copy(new, x.dtype)) for x, new in pairs if self._fused.aliases.get(new) is not x}
        groups: dict[Shape, Group] = {}
        for target, value in copies.items():
            if target.shape not in groups or len(groups[target.shape].points) >= _MOST_MEMBERS:
                groups[target.shape] = self._start(
                    target.shape, "state and inputs change only when nothing reads them any more"
                )
            final, point = ops.copy(value), coords(target.shape)
            self._join(final, groups[target.shape], point, load(value, point))
            self._fused.destinations[final] = target, ZERO

    def _copy_into_slot(self, carried: Node, slot: Index, value: Node) -> Group:
        copy = self._stored(ops.copy(value, carried.dtype))
        self._fused.aliases[copy], self._fused.slots[copy] = carried, slot
        return self._owner[copy]

    def _stored(self, node: Node) -> Node:
        self._must_store.add(node)
        self._add_elementwise(node)
        return node

    def _reads(self, node: Node) -> int:
        """1 if each element is read once, and more otherwise."""
        count = 0
        for user in self._graph.users[node]:
            if not isinstance(user.op, View):
                count += 1
            else:
                count += self._reads(user) * (2 if user.size.high >= 2 * node.size.high else 1)
        return count

    def _read(self, node: Node, point: Point) -> Expr:
        if node in self._owner or isinstance(node.op, LEAVES):
            return load(node, point)
        if (node, point) not in self._inlined:
            self._inlined[node, point] = element(node, point, self._read)
        return self._inlined[node, point]

    def _latest(self, value: Expr) -> Group | None:
        groups = (self._owner[read.source] for read in loads(value) if read.source in self._owner)
        latest = max(groups, key=lambda group: group.number, default=None)
        return latest if latest is not None and latest.region is self._region else None

    def _fits(self, value: Expr, group: Group) -> bool:
        def is_at_hand(read: Load) -> bool:
            return read.source in group.points and read.offset is flatten(group.points[read.source], read.source.shape)

        inside = (read for read in loads(value) if self._owner.get(read.source) is group)
        return all(map(is_at_hand, inside)) and len(group.points) < _MOST_MEMBERS

    def _fits_or_pairs(self, value: Expr, group: Group) -> bool:
        """If the value fits only where the group has its columns in pairs, it has them so from now on."""
        if self._fits(value, group):
            return True
        are_members = all(x.source in group.points for x in loads(value) if self._owner.get(x.source) is group)
        if not group.kind.has_pairs or not are_members or len(group.points) >= _MOST_MEMBERS:
            return False
        if (distance := pair_distance(value, group)) is not None:
            group.pair_distance = distance
        return distance is not None

    def _start(self, shape: Shape, reason: str, kind: type[Spec] | None = None) -> Group:
        groups = self._fused.groups
        groups.append(Group(len(groups), kind or self._machine.loop_kind, shape, self._region, reason))
        return groups[-1]

    def _join(self, node: Node, group: Group, point: Point, value: Expr) -> None:
        self._owner[node], group.points[node], group.values[node] = group, point, value


def _misfit(group: Group | None, node: Node) -> str:
    if group is None:
        return "it follows no kernel that it could join"
    if len(group.points) >= _MOST_MEMBERS:
        return f"the kernel that it follows already has {_MOST_MEMBERS} operators"
    if node.size is not product(group.shape):
        return "it has another size than the kernel that it follows"
    return "it reads the kernel that it follows at other places than the one being computed"


def _possible_points(node: Node, group: Group) -> Iterator[Point]:
    """Ways to line the node up with the group, each of which visits every element once."""
    ends_reduction = isinstance(node.op, ir.Check) and bool(group.reduced_axes)
    for arg in node.args if isinstance(node.op, ir.Map) or ends_reduction else ():
        if (point := group.point_of(arg)) is not None:
            yield point
    if node.shape == group.shape:
        yield coords(node.shape)
    elif group.kind.has_pairs and node.size is product(group.shape):
        earlier = ancestors(node.args, group.points)
        parts = (x for x in earlier if x.shape[:-1] == node.shape[:-1] and x.base in group.points)
        whole = (views.whole_of(x, node.shape) for x in parts)
        yield from dict.fromkeys(point for x in whole if x and (point := group.point_of(x)) is not None)
        yield unflatten(flatten(coords(group.shape), group.shape), node.shape)


def _tables_first(nodes: Sequence[Node], machine: Capabilities) -> Sequence[Node]:
    """Cheap work on inputs and state alone, such as a rotation's cosines, is then ready for the first epilogue."""
    if not any(kind.has_pairs for kind in map(machine.kind_for, nodes) if kind):
        return nodes
    early: set[Node] = set()
    for node in nodes:
        if isinstance(node.op, (*LEAVES, *ELEMENTWISE)) and early.issuperset(node.args):
            early.add(node)
    return sorted(nodes, key=lambda node: node not in early)


def _cost(value: Expr) -> int:
    parts = list(walk(value))
    accesses = [part for part in parts if isinstance(part, Load | Guard)]
    return sum(COST[part.primitive] for part in parts if isinstance(part, Apply)) + 2 * len(accesses)
