"""Operators that call subgraphs. One is read only if ``normalise`` could not replace it."""

from systolite.ir import graph

from ..node import TfliteNode, reads
from ..normalise import CALLERS


@reads(*CALLERS, makes=())
def _call(node: TfliteNode) -> graph.Layer:
    """Its subgraphs take its place. A condition must not depend on the model's inputs."""
    if not node.operator.obstacle:
        node.refuse("has a subgraph that does not fit its inputs and outputs")
    way_out = "Give a loop a fixed and small count, and choose by SELECT in place of IF."
    node.refuse(node.operator.obstacle, way_out)
