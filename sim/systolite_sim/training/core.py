"""One core's way through a program, which can stop at a flag and go on later."""

import functools
import hashlib
from array import array
from collections.abc import Callable
from typing import NamedTuple

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.encoding import IllegalInstruction
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import Fault
from systolite_hdl.spec.training.assembly import format_bundle
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import BUNDLE_BYTES, decode
from systolite_hdl.spec.training.isa import Op

from ..golden.races import Race
from ..machine import Timing, TrainingFault
from ..timing.training.bus import BusTiming
from ..timing.training.estimate import Needs, estimate, needs_of
from .datapath import NEXT, Datapath, Halted, Step
from .errors import OutOfRange, Stuck, Undefined

BUNDLE_LIMIT = 1 << 27
"""A core that executes more in one run is taken to be in an endless loop."""
_CACHED_BUNDLES = 1 << 17

Decoder = Callable[[bytes], tuple[dict[str, Op], Needs]]


class _Prepared(NamedTuple):
    steps: tuple[Step, ...]
    needs: Needs


def decoder(config: TrainingConfig) -> Decoder:
    return lambda code: (bundle := decode(code, config), needs_of(bundle, config))


def shared_decoder(config: TrainingConfig) -> Decoder:
    """For many cores that run much the same bundles."""
    return functools.lru_cache(_CACHED_BUNDLES)(decoder(config))


class Core:
    """Its errors give its ``number``, if it has one."""

    def __init__(
        self, config: TrainingConfig, datapath: Datapath, decode: Decoder, number: int | None = None
    ) -> None:
        self._config, self.datapath, self._decode = config, datapath, decode
        self._of = "" if number is None else f" of core {number}"
        self._prepared = functools.lru_cache(_CACHED_BUNDLES)(self._prepare)
        self.code = b""
        self._program: list[_Prepared | None] = []
        self.path = array("I")
        """The numbers of the bundles that have run, in order."""

    def reset(self) -> None:
        self.datapath.reset()
        self._program = [None] * (len(self.code) // BUNDLE_BYTES)
        self.path = array("I")

    @property
    def pc(self) -> int:
        return self.datapath.scalars[NEXT]

    def timing(self, known: dict[object, Timing], bus: Callable[[int], BusTiming]) -> Timing:
        """An estimate for the run that has halted. ``bus`` takes the program's length.

        A run takes the cycles of a ``known`` one if they differ only in their data and addresses.
        """
        needs = tuple(bundle and bundle.needs for bundle in self._program)
        transfers = self.datapath.dma.history
        sizes = tuple((each.route, each.memory._replace(first=0)) for each in transfers)
        if (key := (needs, hashlib.sha256(self.path).digest(), sizes)) not in known:
            known[key] = estimate(needs, self.path, transfers, self._config, bus(len(needs)))
        return known[key]

    def run(self, limit: int) -> Stuck | None:
        """Goes on until it halts, or returns why it cannot."""
        program, scalars, path, pc = self._program, self.datapath.scalars, self.path, self.pc
        length = len(program)
        try:
            for _ in range(limit - len(path)):
                if (pc := scalars[NEXT]) >= length:
                    detail = (
                        f"at bundle {pc}{self._of}: the program has only {length}. "
                        "Has it no `halt`?"
                    )
                    raise TrainingFault(Fault.ADDRESS_OUT_OF_RANGE, Unit.SEQUENCER, detail)
                if (bundle := program[pc]) is None:
                    bundle = program[pc] = self._prepared(self._bundle(pc))
                path.append(pc)
                scalars[NEXT] = pc + 1
                for step in bundle.steps:
                    step()
        except Halted:
            return None
        except Stuck as error:
            scalars[NEXT] = path.pop()
            return error
        except IllegalInstruction as error:
            detail = f"at bundle {pc}{self._of}: {error}"
            raise TrainingFault(Fault.ILLEGAL_INSTRUCTION, Unit.SEQUENCER, detail) from None
        except OutOfRange as error:
            detail = f"at {self.place(pc)}: {error}."
            raise TrainingFault(Fault.ADDRESS_OUT_OF_RANGE, error.unit, detail) from None
        except Undefined as error:
            raise self.race(pc, str(error)) from None
        raise SystoliteError(
            f"the program has not halted after {limit:,} bundles, and is at {self.place(pc)}."
        )

    def race(self, pc: int, reason: str) -> Race:
        return Race(f"{self.place(pc)}, has no defined result: {reason}.")

    def place(self, pc: int) -> str:
        ops = self._decode(self._bundle(pc))[0].values()
        return f"bundle {pc}{self._of}, `{format_bundle(ops, self._config)}`"

    def _prepare(self, code: bytes) -> _Prepared:
        bundle, needs = self._decode(code)
        return _Prepared(self.datapath.steps(bundle), needs)

    def _bundle(self, pc: int) -> bytes:
        return self.code[pc * BUNDLE_BYTES : (pc + 1) * BUNDLE_BYTES]
