"""A JAX function that is compiled for one core or for a pod, once for each set of shapes."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.assembly import disassemble
from systolite_sim.rtl.training import TrainingRtl
from systolite_sim.training.wave_view import TRAINING_VIEW

from ..runtime.backends import Progress
from ..runtime.waves import Waves
from .arguments import Arguments, static_places
from .backend import Executable, compile_function
from .device import Device, Target, device_for
from .frontend import lower
from .run import Run
from .words import from_words

_TRACING = ContextVar("tracing", default=False)
"""Whether a function is being traced for the core, so that any that it calls is part of it."""


class _Compiled(NamedTuple):
    executable: Executable
    constants: list[NDArray]
    results: object
    """A pytree of their shapes and types."""


class _Function(ABC):
    def __init__(
        self,
        function: Callable[..., object],
        target: Target,
        *,
        axis: Hashable = None,
        backend: str,
        static_argnums: int | Sequence[int],
        progress: Progress,
    ) -> None:
        if not callable(function):
            raise SystoliteError(f"{function!r} is not a function.")
        if backend not in ("rtl", "model"):
            raise SystoliteError(f"there is no backend {backend!r} for training. Use rtl or model.")
        functools.update_wrapper(self, function, updated=())
        self._function, self._static = function, static_places(function, static_argnums)
        self._target, self._axis, self._backend, self._progress = target, axis, backend, progress
        self._pod = target if isinstance(target, PodConfig) else None
        self._cores = target.cores if isinstance(target, PodConfig) else 1
        self._config = target.core if isinstance(target, PodConfig) else target
        self._compiled: dict[Hashable, _Compiled] = {}
        self.last_run: Run | None = None
        """Describes the latest call."""

    @abstractmethod
    def __call__(self, /, *args: object, **kwargs: object) -> object: ...

    def disassemble(self, /, *args: object, **kwargs: object) -> str:
        """The program for these arguments' shapes, with every array's address at 0."""
        executable = self._compile(self._arguments(args, kwargs)).executable
        return disassemble(executable.link([0] * executable.addresses), self._config)

    def _arguments(self, args: Sequence[object], kwargs: dict[str, object]) -> Arguments:
        return Arguments(args, kwargs, self._static, self._pod)

    def _compile(self, arguments: Arguments) -> _Compiled:
        if (key := arguments.key) not in self._compiled:
            self._progress("Compiling")
            before = _TRACING.set(True)
            try:
                jaxpr, results = arguments.trace(self._function, self._axis)
            finally:
                _TRACING.reset(before)
            lowered = lower(jaxpr, self._config.lanes, self._cores)
            executable = compile_function(lowered.function, self._config, self._pod)
            self._compiled[key] = _Compiled(executable, lowered.constants, results)
        return self._compiled[key]

    def _call(self, arguments: Arguments, device: Device | None = None) -> object:
        executable, constants, results = self._compile(arguments)
        rows, (types, tree) = arguments.rows(), jax.tree.flatten(results)
        device = device or device_for(self._backend, self._target, self._progress)
        outputs, self.last_run = device.run(
            executable, rows, constants, [each.size for each in types], self._progress
        )
        arrays = []
        for words, each in zip(outputs, types, strict=True):
            shape = (self._cores, *each.shape) if self._pod else each.shape
            words.flags.writeable = False
            arrays.append(from_words(words, each.dtype).reshape(shape))
            arrays[-1].flags.writeable = False
        return jax.tree.unflatten(tree, arrays)


class Jitted(_Function):
    """What :func:`systolite.jit` returns."""

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if _TRACING.get():
            numbers = [at for at in self._static if isinstance(at, int)]
            return jax.jit(self._function, static_argnums=numbers)(*args, **kwargs)
        return self._call(self._arguments(args, kwargs))

    def record(self, waves: Waves, /, *args: object, **kwargs: object) -> Any:
        """Calls the function, and writes a waveform of some ``cycles`` or of all."""
        if self._backend != "rtl":
            raise SystoliteError('waveforms come from the RTL, so they need backend="rtl".')
        waves.check(None)
        arguments = self._arguments(args, kwargs)
        self._compile(arguments)  # A refusal need not await a build.
        device = Device("rtl", self._target, self._progress, waves=True)
        assert isinstance(device.machine, TrainingRtl)
        with waves.recording(device.machine, waves.cycles, TRAINING_VIEW):
            return self._call(arguments, device)


class Mapped(_Function):
    """What :func:`systolite.pmap` returns."""

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if _TRACING.get():
            raise SystoliteError("pmap must be outermost. Put jit and grad inside it.")
        return self._call(self._arguments(args, kwargs))

    def estimate(self, /, *args: object, **kwargs: object) -> Run:
        """A call's cycles, from a model of one core alone, so in seconds for any torus."""
        arguments = self._arguments(args, kwargs)
        executable, constants, results = self._compile(arguments)
        device = Device("model", self._target, self._progress, mirrored=True)
        rows = [np.zeros((1, each.size), np.uint32) for each in arguments.types]
        sizes = [each.size for each in jax.tree.leaves(results)]
        _, run = device.run(executable, rows, constants, sizes, self._progress)
        return replace(run, bytes_sent=run.bytes_sent * self._cores)
