"""The compiler's back half: from kernels to bundles."""

from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig

from ..kernels import Function
from .collectives.overlap import overlap
from .emitter import emit
from .executable import Executable, KernelInfo
from .layout import lay_out
from .placement import Placement

__all__ = ["Executable", "KernelInfo", "compile_function"]


def compile_function(
    function: Function, config: TrainingConfig, pod: PodConfig | None = None
) -> Executable:
    steps = overlap(function.steps)
    steps = lay_out(steps, config)
    placement = Placement(steps, function.externals, config)
    return emit(steps, placement, config, pod)  # Stages, vectorises and packs each kernel.
