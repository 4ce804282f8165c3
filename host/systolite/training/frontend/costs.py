"""Estimates that decide what is fused, what is recomputed and what is stored."""

from ..kernels import Apply, Constant, Expression, View, nodes

_FUNCTIONS = {"exp": 8, "log": 8, "recip": 8, "rsqrt": 8, "itof": 4, "ftoi": 4}
COSTLY = 8
"""Work on each element that is better stored than done twice."""
KERNEL = 8192
"""About the work that the core could have done in the time that one more small kernel takes."""


def work(expression: Expression) -> int:
    """For each element, in operations of an ALU."""
    return sum(_FUNCTIONS.get(node.op, 1) for node in nodes(expression) if isinstance(node, Apply))


def fits(*expressions: Expression) -> bool:
    """Whether one kernel can compute these in its registers. A thin chain may be long."""
    found = nodes(*expressions)
    views, constants, operations = (
        sum(isinstance(node, kind) for node in found) for kind in (View, Constant, Apply)
    )
    if views > 8 or constants > 16 or operations > 96:
        return False
    return operations <= 40 or _most_alive(found, expressions) <= 12


def _most_alive(found: list[Expression], results: tuple[Expression, ...]) -> int:
    last_use: dict[Expression, int] = {}
    for time, node in enumerate(found):
        last_use.update(dict.fromkeys(node.operands if isinstance(node, Apply) else (), time))
    last_use.update(dict.fromkeys(results, len(found)))
    alive: set[Expression] = set()
    most = 0
    for time, node in enumerate(found):
        alive = {each for each in alive if last_use[each] > time}
        if not isinstance(node, Constant):
            alive.add(node)
        most = max(most, len(alive))
    return most
