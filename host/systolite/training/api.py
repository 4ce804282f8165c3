"""``systolite.jit`` and ``systolite.pmap``. They can be imported without JAX, which is an extra."""

from collections.abc import Callable, Hashable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig

from ..runtime.backends import Progress, silent

if TYPE_CHECKING:
    from .function import Jitted, Mapped


def _require_jax() -> None:
    if not find_spec("jax"):
        raise SystoliteError('JAX is missing. From a clone, run: pip install ".[jax]"')


def jit(
    function: Callable[..., object],
    *,
    backend: str = "rtl",
    config: TrainingConfig | str | Path = "train",
    static_argnums: int | Sequence[int] = (),
    progress: Progress = silent,
) -> "Jitted":
    """Runs a JAX function on the training core. It is compiled once for each set of shapes.

    ``backend`` is ``rtl`` or ``model``. Arguments and results are pytrees. The results are
    read-only numpy arrays. One of 32-bit values is a view of the core's memory, so if it is passed
    in again it is not sent again.
    """
    _require_jax()
    from .function import Jitted

    core = TrainingConfig.parse(config)
    return Jitted(function, core, backend=backend, static_argnums=static_argnums, progress=progress)


def pmap(
    function: Callable[..., object],
    axis_name: Hashable = "i",
    *,
    torus: tuple[int, int] = (2, 2),
    cores_per_chip: int = 1,
    link_bytes: int = 4,
    link_latency: int = 16,
    backend: str = "rtl",
    config: TrainingConfig | str | Path = "train",
    static_argnums: int | Sequence[int] = (),
    progress: Progress = silent,
) -> "Mapped":
    """As :func:`jit`, but every array has a leading axis with an entry for each core.

    ``psum``, ``pmean``, ``all_gather`` and ``ppermute`` over ``axis_name`` cross the torus.
    """
    _require_jax()
    from .function import Mapped

    pod = PodConfig(
        core=TrainingConfig.parse(config),
        torus=torus,
        cores_per_chip=cores_per_chip,
        link_bytes=link_bytes,
        link_latency=link_latency,
    )
    return Mapped(
        function,
        pod,
        axis=axis_name,
        backend=backend,
        static_argnums=static_argnums,
        progress=progress,
    )
