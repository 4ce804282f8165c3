"""The training core: its block diagram, wired up."""

from amaranth import Cat, Const, Module
from amaranth.lib.wiring import Member, connect

from ..bus.dma import LoadDma, StoreDma
from ..frame.frame import AddUnit, Datapath, Frame, MemoryPorts
from ..lib.types import Port
from ..spec.operands import Unit
from ..spec.training.config import TrainingConfig
from ..spec.training.registers import description
from .load_store import LoadStoreUnit
from .matrix_port import MatrixPort
from .misc_unit import MiscUnit
from .scalar_unit import ScalarUnit
from .sequencer import BundleSequencer
from .slots import Slot
from .sync_flags import SyncFlags
from .vector_memory import VectorMemory
from .vector_unit import VectorUnit


class TrainingCore(Frame[BundleSequencer]):
    """A core like the TPUv2's, with the inference core's ports and registers::

    s_axi, irq ◄─► control ─► sequencer and instruction memory ─► a slot for each unit
                                    ▲
                               scalar unit ─► addresses            ┌─► matrix port
                                                                   │
    m_axi ◄─► memory port ◄─► DMA ◄─► vector memory ◄─► vector unit ◄─► misc unit: functions,
                               └─► sync flags                           transpose, reduce, permute
    """

    MEMORY_READERS = (Unit.SEQUENCER, Unit.LOAD)

    def __init__(self, config: TrainingConfig, **more: Member) -> None:
        self._training = config
        super().__init__(config.bus, description(config), more=more)

    def _sequencer(self) -> BundleSequencer:
        return BundleSequencer(self._training)

    def _sync_flags(self) -> SyncFlags:
        return SyncFlags(self._training)

    def _network(
        self, m: Module, unit: AddUnit, flags: SyncFlags, outward: Port, inward: Port
    ) -> tuple[Port, Port]:
        """Where the DMA engines write. In a pod, a network interface stands in front of both."""
        return outward, inward

    def _datapath(
        self, m: Module, unit: AddUnit, sequencer: BundleSequencer, memory: MemoryPorts
    ) -> Datapath:
        config = self._training
        scalar = unit("scalar_unit", ScalarUnit(config))
        vector = unit("vector_unit", VectorUnit(config))
        access = unit("load_store", LoadStoreUnit(config))
        matrix = unit("matrix_port", MatrixPort(config))
        misc = unit("misc_unit", MiscUnit(config))
        flags = unit("sync_flags", self._sync_flags())
        storage = unit("vector_memory", VectorMemory(config))
        load = unit("load_dma", LoadDma(config.bus))
        store = unit("store_dma", StoreDma(config.bus))

        slotted = (scalar, vector, access, matrix, misc, flags)
        for each in slotted:
            m.d.comb += [getattr(each.i, slot).eq(sequencer.bundle[slot]) for slot in each.SLOTS]
            m.d.comb += each.i.issues.eq(sequencer.issues)
        ports = zip((*scalar.writes, *vector.writes), sequencer.writes, strict=True)
        m.d.comb += [
            *(port.eq(write) for port, write in ports),
            sequencer.units_ready.eq(Cat(each.i.ready for each in slotted).all()),
            sequencer.jumps.eq(scalar.jumps),
            sequencer.target.eq(scalar.target),
            sequencer.dma_idle.eq(flags.idle),
            vector.scalars[0].eq(scalar.operands.alu0_b),
            vector.scalars[1].eq(scalar.operands.alu1_b),
            vector.loaded.eq(access.loaded),
            vector.returned.eq(matrix.o | misc.o),
            matrix.operand.eq(vector.sent),
            misc.operand.eq(vector.sent),
            access.load_base.eq(scalar.operands.load_b),
            access.store_base.eq(scalar.operands.store_b),
            access.stored.eq(vector.stored),
            access.read_data.eq(storage.o),
            storage.read.eq(access.read),
            storage.write.eq(access.write),
            storage.i.eq(access.write_data),
            flags.memory.eq(scalar.operands.misc_a),
            flags.vector.eq(scalar.operands.misc_b),
            flags.done.eq(Cat(load.done, store.done)),
        ]
        connect(m, flags.transfers[0], load.i)
        connect(m, flags.transfers[1], store.i)
        connect(m, load.memory, memory[Unit.LOAD])
        outward, inward = self._network(m, unit, flags, memory[Unit.STORE], storage.dma_write)
        connect(m, store.memory, outward)
        connect(m, load.buffer, inward)
        connect(m, store.buffer, storage.dma_read)

        bundle, issues = sequencer.bundle, sequencer.issues
        computes = issues & (bundle.alu0.code.any() | bundle.alu1.code.any())
        tagged = issues & Slot("misc", bundle.misc, config).is_a("tag")
        culprits = (Unit.ACTIVATION, Unit.STORE, Unit.ACTIVATION, Unit.LOAD)
        return Datapath(
            activity=tuple(matrix.activity[name] for name in matrix.activity.shape().members),
            done=[load.done, Const(0), issues, tagged, computes, store.done],
            activation_moves=issues,
            overflow=matrix.overflow,
            out_of_range=[
                (scalar.out_of_range, Unit.SEQUENCER),
                *zip(flags.out_of_range, (Unit.LOAD, Unit.STORE), strict=True),
                *zip(storage.out_of_range, culprits, strict=True),
            ],
        )
