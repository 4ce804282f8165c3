"""The compiler: a list of passes from a graph to a program, with a verifier after each.

The first passes rewrite the graph. Lowering then makes a :class:`Plan` of the core's operations,
and each later pass fills in more of it.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeVar

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from ..ir.graph import Graph
from ..ir.verify import InvalidIR, verify_graph
from ..runtime.backends import Progress, silent
from ..runtime.program import Program
from .allocate import Fragmented, allocate_tensors, with_one_image
from .emit import emit_instructions
from .emit.pacing import pace_loads
from .link import link_program
from .lower import lower_layers
from .passes.channels.dead import remove_dead_channels
from .passes.channels.shuffles import fold_shuffles
from .passes.compose import compose_formulas
from .passes.fuse import fuse_padding
from .passes.place import place_layers
from .passes.products import transpose_operands
from .passes.scatter_sums import sum_before_scattering
from .passes.tables import merge_tables
from .plan import Plan
from .schedule.cascades import form_cascades
from .schedule.copies import place_copies
from .schedule.joins.aliases import alias_copies
from .schedule.joins.pixels import assemble_pixels
from .schedule.joins.repeats import merge_copies
from .schedule.joins.splits import split_filters
from .schedule.joins.tables import fuse_tables
from .schedule.layouts.channels_first import interleave_inputs
from .schedule.layouts.narrow import split_sums
from .schedule.layouts.ribbons import gather_windows
from .schedule.layouts.stencils import lay_out_planes
from .schedule.order import fill_waits
from .schedule.residents import choose_residents
from .schedule.tiles import tile
from .tokens import synchronise
from .verify import verify_plan

GRAPH_PASSES: tuple[Callable[[Graph, Config], Graph], ...] = (
    merge_tables,  # Layers that are together a function of one 8-bit value become one table.
    fuse_padding,  # Convolutions do the padding that a layer before them would.
    remove_dead_channels,  # Channels that are constant, or that nothing reads, are left out.
    fold_shuffles,  # Later weights are reordered, in place of a shuffle of channels.
    compose_formulas,  # Arg max and integer arithmetic become formulas, for the vector unit.
    sum_before_scattering,  # A scatter that adds becomes a gather, a formula and a plain one.
    transpose_operands,  # A product takes a transpose first, if the core cannot do that for it.
    place_layers,  # Layers that this core has no lowering for become steps on the host.
)
PLAN_PASSES: tuple[Callable[[Plan], Plan], ...] = (
    lower_layers,  # Layers become filters, products, elementwise operations, chains and copies.
    fuse_tables,  # An operation looks its results up as it makes them.
    split_filters,  # A filter makes the slices of its channels itself.
    fuse_tables,  # Those slices may have tables of their own.
    split_sums,  # A dense layer with few outputs fills its columns with parts of its sums.
    alias_copies,  # Slices and concatenations become views, where strides can reach.
    assemble_pixels,  # Copies of a few channels each are joined, and done in the buffer.
    merge_copies,  # Copies that interleave become one, which writes long runs.
    interleave_inputs,  # A first convolution loads an image whose channels come first.
    gather_windows,  # An image with few channels is copied, so that its windows fill vectors.
    lay_out_planes,  # A depthwise filter's input is laid out for the stencil.
    fill_waits,  # Independent work goes between a filter and its reader.
    form_cascades,  # Large tensors are made and used in strips.
    choose_residents,  # Tensors stay in the unified buffer, or pass through it in blocks.
    place_copies,  # Copies read residents in place, and get staging if they gain by it.
    allocate_tensors,  # Tensors get addresses, in the buffer and in memory.
    tile,  # Each operation gets its mapping onto the array, and its size of block.
)

CODE_PASSES: tuple[Callable[[Plan], Plan], ...] = (
    emit_instructions,  # Blocks become instructions, as if each ran alone.
    pace_loads,  # Many short loads are spread out, so that they hold up no other unit.
    synchronise,  # Tokens keep the units in order where they share bytes.
)

Form = TypeVar("Form", Graph, Plan)


def compile_graph(graph: Graph, config: Config, *, keep_dead_channels: bool = False) -> Program:
    return compile_graphs([graph], config, keep_dead_channels=keep_dead_channels)[0]


def compile_graphs(
    graphs: Sequence[Graph],
    config: Config,
    progress: Progress = silent,
    *,
    keep_dead_channels: bool = True,
) -> list[Program]:
    """Programs with one image, so that they share their weights and their state.

    They keep dead channels by default, as weights that lost different ones could not be shared.
    """
    if config.format:
        raise SystoliteError(
            f"{config} is a tensor core, which multiplies matrices and runs no models. "
            "Leave its format out."
        )
    rewrites = [p for p in GRAPH_PASSES if p is not remove_dead_channels or not keep_dead_channels]
    plans, lowered = [], {}
    for graph in graphs:
        progress(f"Running: planning entry {len(plans) + 1} of {len(graphs)}")
        graph = _verified(graph, verify_graph, "importing")
        for rewrite in rewrites:
            graph = _verified(rewrite(graph, config), verify_graph, rewrite.__name__)
        plans.append(make_plan(Plan(graph=graph, config=config, lowered=lowered)))
    programs = []
    for plan in (plans := with_one_image(plans)):
        progress(f"Running: writing entry {len(programs) + 1} of {len(graphs)}")
        programs.append(link_program(_through(CODE_PASSES, plan)))
    assert plans[0].memory
    image = bytes(plans[0].memory.data)
    return [dataclasses.replace(program, image=image) for program in programs]


def make_plan(start: Plan) -> Plan:
    """Runs the plan's passes, and again with more slack while the residents cannot be packed.

    The schedule counts bytes, and so cannot foresee gaps between them.
    """
    try:
        return _through(PLAN_PASSES, start)
    except Fragmented as error:
        slack = max(2 * start.slack_bytes, start.slack_bytes + error.excess_bytes)
        return make_plan(dataclasses.replace(start, slack_bytes=slack))


def _through(passes: Sequence[Callable[[Plan], Plan]], plan: Plan) -> Plan:
    for step in passes:
        plan = _verified(step(plan), verify_plan, step.__name__)
    return plan


def _verified(form: Form, verify: Callable[[Form], None], after: str) -> Form:
    try:
        verify(form)
    except InvalidIR as error:
        raise InvalidIR(f"after {after}: {error}") from None
    return form
