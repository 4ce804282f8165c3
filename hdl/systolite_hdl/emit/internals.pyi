from collections.abc import Callable, Iterable

from amaranth import Signal, Value
from amaranth.hdl import IOValue, ShapeLike
from amaranth.hdl._ast import Statement
from amaranth.hdl._ir import PortDirection as PortDirection

class ClockDomain:
    name: str
    clk: Signal
    rst: Signal | None
    async_reset: bool
    def __init__(self, name: str) -> None: ...

class Elaboratable:
    _MustUse__used: bool
    def elaborate(self, platform: None) -> object: ...

class Module(Elaboratable):
    _named_submodules: dict[str, tuple[object, tuple[str, int]]]
    _anon_submodules: list[tuple[object, tuple[str, int]]]

class TransformedElaboratable(Elaboratable):
    _elaboratable_: object
    _transforms_: list[FragmentTransformer]

class Fragment:
    origins: tuple[object, ...] | None
    statements: dict[str, list[Statement]]
    subfragments: list[tuple[Fragment, str | None, tuple[str, int] | None]]
    domains: dict[str, ClockDomain]
    domain_renames: dict[str, str]
    @staticmethod
    def get(obj: object, platform: None) -> Fragment: ...
    def add_domains(self, domains: Iterable[ClockDomain]) -> None: ...
    def add_statements(self, domain: str, statements: list[Statement]) -> None: ...
    def add_subfragment(
        self,
        subfragment: Fragment,
        name: str | None = ...,
        *,
        src_loc: tuple[str, int] | None = ...,
    ) -> None: ...
    def _propagate_domains(self, missing: Callable[[str], ClockDomain]) -> list[ClockDomain]: ...
    def _propagate_domains_down(self) -> None: ...

class Instance(Fragment):
    type: str
    ports: dict[str, tuple[Value | IOValue, str]]
    def __init__(self, type: str, *pins: tuple[str, str, Value | int]) -> None: ...

class IOBufferInstance(Fragment):
    i: Value | None

class _MemoryPort:
    _addr: Value
    _en: Value
    _domain: str
    _data: Value

class _MemoryContents:
    _raw: list[int]

class _MemoryData:
    depth: int
    shape: ShapeLike
    _init: _MemoryContents

class MemoryInstance(Fragment):
    _data: _MemoryData
    _attrs: dict[str, object]
    _read_ports: list[_MemoryPort]
    _write_ports: list[_MemoryPort]

class FragmentTransformer:
    def __call__(self, fragment: Fragment) -> Fragment: ...

class DomainLowerer(FragmentTransformer): ...

class DomainRenamer(FragmentTransformer):
    def __init__(self, domain_map: dict[str, str]) -> None: ...

class ResetInserter(FragmentTransformer):
    def __init__(self, controls: Value | dict[str, Value]) -> None: ...

class DomainCollector:
    used_domains: set[str]
    defined_domains: set[str]
    def on_fragment(self, fragment: Fragment) -> None: ...
    def on_Signal(self, value: Signal) -> None: ...

class LHSMaskCollector:
    lhs: Iterable[Signal]
    def visit_stmt(self, statements: list[Statement]) -> None: ...
    def visit_value(self, value: Value, mask: int) -> None: ...

class Design:
    def __init__(
        self,
        fragment: Fragment,
        ports: list[tuple[str, Signal, PortDirection]],
        *,
        hierarchy: tuple[str, ...],
    ) -> None: ...

def convert_fragment(design: Design, *, emit_src: bool) -> tuple[str, object]: ...
def rtlil_to_verilog(rtlil: str, *, strip_internal_attrs: bool) -> str: ...
