"""What says which values a model's layers should give. Each runtime is an optional extra.

=================  ================================================================
``runtimes``       tflite-micro, LiteRT and onnxruntime, in a process of their own
``onnx_restated``  puts a model in terms that onnxruntime gets right everywhere
``departures``     the layers on which a runtime is known to compute otherwise
``golden``         every kind of layer in numpy, for where no runtime serves
=================  ================================================================
"""

import atexit
import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..importers import is_onnx
from ..names import printable
from .runtimes import FAST_LITERT, LITERT, MICRO, ONNXRUNTIME, RUNTIMES, Step

_COPY_AGAIN = "The file may be damaged: copy or convert the model again."
_OTHER_SAMPLES = (
    f"If it stops at a value, such as a divisor of 0, check other samples. {_COPY_AGAIN}"
)


class Reference(NamedTuple):
    name: str
    step: Step
    """Runs one sample, and gives the tensors that were asked for."""


class _FailureError(Exception):
    """A runtime raised an error, whose text this holds."""


class _CrashError(_FailureError):
    """A runtime ended its process."""


class _Worker:
    """A process for one model at a time. The runtimes abort on some files, and would take ours."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__}.runtimes import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        self.is_ready = True
        atexit.register(self.close)

    def ask(self, *request: object) -> list[NDArray]:
        assert self._process.stdin
        assert self._process.stdout
        self.is_ready = False  # After a crash or an interruption, it is not used again.
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            reply = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise _CrashError("it crashed") from None
        self.is_ready = True
        if isinstance(reply, str):
            raise _FailureError(reply)
        return reply

    def release(self) -> None:
        if self.is_ready and not _idle:
            _idle.append(self)
        else:
            self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        with contextlib.suppress(OSError), self._process:
            self._process.kill()


_idle: list[_Worker] = []
"""A worker is kept for the next model, as starting one takes longer than most checks."""


def open_reference(
    model: bytes,
    wanted: Sequence[int | str],
    *,
    first: Sequence[NDArray] | None = None,
) -> Reference | None:
    """The first runtime that is installed and takes the model. ``wanted`` names its tensors.

    Some kernels refuse a type only when they run. So if the ``first`` sample is known, a runtime
    must take that too. The first step then gives its results.
    """
    crash = None
    for name in [ONNXRUNTIME] if is_onnx(model) else [MICRO, LITERT]:
        try:
            with quietly():
                importlib.import_module(RUNTIMES[name].module)
            return Reference(name, _open(name, model, wanted, first))
        except _CrashError as error:
            crash = _cannot_run(name, error)
        except (ImportError, _FailureError):
            continue
    if crash:
        raise crash
    return None


def open_on_reals(model: bytes, wanted: Sequence[int | str]) -> Step:
    """Runs a model quickly, on real values. Its last bits need not be the reference's."""
    name = ONNXRUNTIME if is_onnx(model) else FAST_LITERT
    try:
        return _open(name, model, wanted, None)
    except _FailureError as error:
        raise _cannot_run(name, error) from None


def _open(
    name: str, model: bytes, wanted: Sequence[int | str], first: Sequence[NDArray] | None
) -> Step:
    worker = _idle.pop() if _idle else _Worker()
    try:
        worker.ask("open", name, model, list(wanted))
        ready = [] if first is None else [worker.ask("step", list(first))]
    except BaseException:
        worker.release()
        raise

    def step(inputs: Sequence[NDArray]) -> list[NDArray]:
        try:
            return ready.pop() if ready else worker.ask("step", list(inputs))
        except _FailureError as error:
            raise _cannot_run(name, error, _OTHER_SAMPLES) from None

    weakref.finalize(step, worker.release).atexit = False
    return step


def _cannot_run(name: str, error: _FailureError, way_out: str = _COPY_AGAIN) -> SystoliteError:
    return SystoliteError(
        f"{name} cannot run the model, so there is nothing to compare with: "
        f"{printable(str(error)[:300]).rstrip('. ')}.\n{way_out}"
    )


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides what other libraries print and warn of, from C++ too."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    saved = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile("w") as sink, warnings.catch_warnings(action="ignore"):
        try:
            for number in (1, 2):
                os.dup2(sink.fileno(), number)
            with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
                yield
        finally:
            for number, copy in enumerate(saved, start=1):
                os.dup2(copy, number)
                os.close(copy)
