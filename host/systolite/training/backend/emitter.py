"""Turns placed steps into bundles, each kernel under a ``tag`` of its own."""

from collections.abc import Sequence

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import encode

from ..kernels import CORE_NUMBER, Contract, Exchange, Kernel, Loop, Step
from .code import Code
from .collectives.all_reduce import PLACE, AllReduce
from .collectives.rounds import Permutation
from .executable import Executable, KernelInfo, preamble
from .placement import Placement
from .staging import emit_staged


def emit(
    steps: Sequence[Step], placement: Placement, config: TrainingConfig, pod: PodConfig | None
) -> Executable:
    given = [*placement.bases, *((CORE_NUMBER, *PLACE) if pod else ())]
    code = Code(config, given, first_bundle=len(preamble([0] * len(given))))
    found: list[KernelInfo] = []

    def walk(steps: Sequence[Step], turns: int) -> list[int]:
        order = []
        for step in steps:
            if isinstance(step, Loop):
                with code.repeat(step.counter, step.turns):
                    order += walk(step.body, turns * step.turns) * step.turns
                continue
            code.emit("tag", value=len(found))
            order.append(len(found))
            macs = turns * step.size * isinstance(step, Contract)
            found.append(KernelInfo(name=step.name, macs=macs))
            _emit_kernel(code, *placement.resolve(step), pod)
        return order

    order = walk(steps, 1)
    code.emit("halt")
    return Executable(
        config=config,
        pod=pod,
        addresses=len(placement.bases),
        body=encode(code.finish(), config),
        scratch_words=placement.scratch_words,
        kernels=tuple(found),
        order=tuple(order),
    )


def _emit_kernel(code: Code, kernel: Kernel | Exchange, free: range, pod: PodConfig | None) -> None:
    try:
        with code.scope():
            if isinstance(kernel, Exchange):
                assert pod
                (AllReduce if kernel.op else Permutation)(code, kernel, free, pod).emit()
            else:
                emit_staged(code, kernel, free)
    except SystoliteError as error:
        raise SystoliteError(f"cannot compile {kernel.name}: {error}") from None
