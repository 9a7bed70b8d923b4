"""A loop keeps only the steps that something reads."""

from dataclasses import replace

from aitbuild.ir import loops, views
from aitbuild.ir.graph import Graph, Loop, Node, Stacked, View, rewrite


def keep_read_steps(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Loop) for node in graph.nodes):
        return graph
    return _without_unread_values(rewrite(graph, lambda _, node: _from_final_value(node)))


def _from_final_value(node: Node) -> Node:
    """A view of the last step alone, as in `output[:, -1]`, reads the value that the loop carries in any case."""
    if not isinstance(op := node.op, View) or not isinstance(stacked := node.args[0].op, Stacked):
        return node
    [loop] = node.args[0].args
    parts = loops.Parts.of(loop)
    value = parts.collected[stacked.number]
    if op.source[0] is not parts.region.steps - 1 or value not in parts.following:
        return node
    final = loops.final(loop, parts.following.index(value))
    return views.view(final, node.shape, op.source[1:], None, op.mask, op.fill)


def _without_unread_values(graph: Graph) -> Graph:
    def numbers_read(loop: Node) -> list[int]:
        return sorted(user.op.number for user in graph.users[loop] if isinstance(user.op, Stacked))

    def prune(old: Node, node: Node) -> Node:
        if isinstance(node.op, Loop):
            parts = loops.Parts.of(node)
            return replace(parts, collected=[parts.collected[number] for number in numbers_read(old)]).as_node()
        if isinstance(node.op, Stacked):
            return Node(Stacked(numbers_read(old.args[0]).index(node.op.number)), node.args, node.shape, node.dtype)
        return node

    return rewrite(graph, prune)
