"""A description of an export in IP-XACT, IEEE 1685-2014, which SoC tools assemble designs from."""

import importlib.metadata
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from systolite_hdl.spec import registers
from systolite_hdl.spec.bus import Bus

NAMESPACE = "http://www.accellera.org/XMLSchema/IPXACT/1685-2014"
_ACCESS = {"r": "read-only", "w": "write-only", "rw": "read-write"}

Ports = Mapping[str, tuple[int, bool]]
"""Each one's bits, and whether it is an input."""


def _add(parent: Element, path: str, /, **children: object) -> Element:
    """Makes each element of a path, and in the last one these children, in their order."""
    for tag in path.split("/") if path else ():
        parent = SubElement(parent, f"ipxact:{tag}")
    for tag, value in children.items():
        child = SubElement(parent, f"ipxact:{tag}")
        if isinstance(value, dict):
            child.attrib.update(value)
        else:
            child.text = str(value)
    return parent


def component(top: str, title: str, ports: Ports, bus: Bus | None, *, lists_registers: bool) -> str:
    """``bus`` is that of a core with AXI ports."""
    root = Element("ipxact:component", {"xmlns:ipxact": NAMESPACE})
    version = importlib.metadata.version("systolite")
    _add(root, "", vendor="systolite", library="ip", name=top, version=version)
    if bus:
        _interfaces(_add(root, "busInterfaces"), ports)
        size = 1 << bus.address_bits
        _add(
            root,
            "addressSpaces/addressSpace",
            name="memory",
            range=f"65'd{size}",
            width=8 * bus.bus_bytes,
        )
        memory_map = _add(root, "memoryMaps/memoryMap", name="registers")
        size = 1 << registers.ADDRESS_BITS
        block = _add(
            memory_map,
            "addressBlock",
            name="control",
            baseAddress=0,
            range=size,
            width=32,
            usage="register",
        )
        if lists_registers:
            _registers(block)

    model = _add(root, "model")
    _add(model, "views/view", name="rtl", componentInstantiationRef="verilog")
    verilog = _add(
        model,
        "instantiations/componentInstantiation",
        name="verilog",
        language="verilog",
        moduleName=top,
    )
    _add(verilog, "fileSetRef", localName="sources")
    listed = _add(model, "ports")
    for name, (bits, is_input) in ports.items():
        wire = _add(_add(listed, "port", name=name), "wire", direction="in" if is_input else "out")
        if bits > 1:
            _add(wire, "vectors/vector", left=bits - 1, right=0)
    files = _add(root, "fileSets/fileSet", name="sources")
    _add(files, "file", name=f"{top}.v", fileType="verilogSource")
    _add(files, "file", name=f"{top}.sdc", fileType="SDC")
    _add(root, "", description=f"{title}.")
    indent(root)
    declaration = '<?xml version="1.0" encoding="UTF-8"?>'
    return f"{declaration}\n<!-- {title} -->\n{tostring(root, encoding='unicode')}\n"


def _interfaces(parent: Element, ports: Ports) -> None:
    """AXI4-Lite is AXI4 with fewer signals, and AMBA has one definition for both."""
    amba = {"vendor": "amba.com", "library": "AMBA4", "version": "r0p0_0"}
    for prefix in ("s_axi", "m_axi", "m_axi_weights"):
        own = {name: name.rpartition("_")[2] for name in ports if name.rpartition("_")[0] == prefix}
        if not own:
            continue
        interface = _add(parent, "busInterface", name=prefix, busType=amba | {"name": "AXI4"})
        kind = _add(
            interface,
            "abstractionTypes/abstractionType",
            abstractionRef=amba | {"name": "AXI4_rtl"},
        )
        maps = _add(kind, "portMaps")
        signals = {name: signal.upper() for name, signal in own.items()}
        for name, signal in ({"aclk": "ACLK", "aresetn": "ARESETn"} | signals).items():
            pair = _add(maps, "portMap")
            _add(pair, "logicalPort", name=signal)
            _add(pair, "physicalPort", name=name)
        if prefix == "s_axi":
            _add(interface, "slave", memoryMapRef={"memoryMapRef": "registers"})
        else:
            _add(interface, "master", addressSpaceRef={"addressSpaceRef": "memory"})


def _registers(block: Element) -> None:
    for each in (*registers.REGISTERS, *registers.SETTINGS):
        access, meaning = _ACCESS[each.access], each.meaning.replace("`", "")
        register = _add(
            block,
            "register",
            name=each.name,
            description=meaning,
            addressOffset=f"'h{each.offset:x}",
            size=32,
            access=access,
        )
        for name, (offset, bits) in _fields(each.name).items():
            field = _add(
                register, "field", name=name, bitOffset=offset, bitWidth=bits, access=access
            )
            if each.name == "interrupt":
                _add(field, "", modifiedWriteValue="oneToClear")


def _fields(register: str) -> dict[str, tuple[int, int]]:
    """Each one's lowest bit, and its width."""
    return {
        "status": {name: (field.offset, field.width) for name, field in registers.STATUS},
        "control": {"start": (0, 1), "stop": (1, 1)},
        "interrupt": {"pending": (0, 1)},
        "interrupt_enable": {"enabled": (0, 1)},
    }.get(register, {"value": (0, 32)})
