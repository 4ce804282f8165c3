"""The one Verilog module that an export's memories are instances of, so that it can be replaced."""

from amaranth import Cat, Const, Shape, Value
from amaranth.utils import ceil_log2

from .internals import Fragment, Instance, MemoryInstance

RULES = (
    "A word is read at a clock edge at which its port's `read_enable` is high, and shows on "
    "`read_data` from then on.",
    "While `read_enable` is low, `read_data` holds, even if that word is written.",
    "A word is cut into equal parts, one for each bit of `write_enable`. A write changes only the "
    "parts whose bits are high.",
    "A read sees every write of an earlier edge.",
    "If a part is read and written at the same edge, the write happens, and the read may show "
    "anything for that part. The word's other parts read as they are.",
    "In a memory with two read ports, both may show anything after an edge with a write. At that "
    "edge the first port has the write's address, so a macro with one read-write port and one read "
    "port will do.",
    "An address of `DEPTH` or more comes only in a run that faults, or in a read that is not used.",
    "The contents at power-up may be anything.",
)

_MODULE = """
`ifndef {guard}
/// Every memory is one of these. To use your own, define {guard}, and give a module with
/// this name, these parameters and these ports. The guide beside this file has its rules.
module {name} #(
  parameter WIDTH = 1,
  parameter DEPTH = 2,
  parameter ADDRESS_BITS = 1,
  parameter ENABLES = 1,
  parameter READS = 1
) (
  input wire clk,
  input wire [READS-1:0] read_enable,
  input wire [READS*ADDRESS_BITS-1:0] read_address,
  output wire [READS*WIDTH-1:0] read_data,
  input wire [ENABLES-1:0] write_enable,
  input wire [ADDRESS_BITS-1:0] write_address,
  input wire [WIDTH-1:0] write_data
);
  localparam SHARE = WIDTH / ENABLES;
  (* no_rw_check = "1" *)
  reg [WIDTH-1:0] stored [0:DEPTH-1];
`ifndef SYNTHESIS
  // So that lanes which nothing uses do not fill a waveform with X.
  integer k;
  initial for (k = 0; k < DEPTH; k = k + 1) stored[k] = 0;
`endif

  genvar n;
  generate
    for (n = 0; n < ENABLES; n = n + 1) begin : writes
      always @(posedge clk)
        if (write_enable[n])
          stored[write_address][n*SHARE +: SHARE] <= write_data[n*SHARE +: SHARE];
    end
    for (n = 0; n < READS; n = n + 1) begin : reads
      reg [WIDTH-1:0] word;
`ifndef SYNTHESIS
      initial word = 0;
`endif
      always @(posedge clk)
        if (read_enable[n]) word <= stored[read_address[n*ADDRESS_BITS +: ADDRESS_BITS]];
      assign read_data[n*WIDTH +: WIDTH] = word;
    end
  endgenerate
endmodule
`endif
"""


def ram_name(top: str) -> str:
    return f"{top}_ram"


def ram_guard(ram: str) -> str:
    """The macro that leaves the module out."""
    return f"{ram.upper()}_REPLACED"


def ram_module(name: str) -> str:
    return _MODULE.format(name=name, guard=ram_guard(name))


def is_ram(memory: MemoryInstance) -> bool:
    """Whether it has one write port and one clock, as those of ``lib/sram.py`` have."""
    domains = {port._domain for port in (*memory._read_ports, *memory._write_ports)}
    return len(memory._write_ports) == len(domains) == 1


def ram_instance(name: str, memory: MemoryInstance, parent: Fragment) -> Instance:
    [write], reads, depth = memory._write_ports, memory._read_ports, memory._data.depth
    bits = max(ceil_log2(depth), 1)

    def address(value: Value) -> Value:
        return value if len(value) == bits else Const(0, bits)

    return Instance(
        name,
        ("p", "WIDTH", Shape.cast(memory._data.shape).width),
        ("p", "DEPTH", depth),
        ("p", "ADDRESS_BITS", bits),
        ("p", "ENABLES", len(write._en)),
        ("p", "READS", len(reads)),
        ("i", "clk", parent.domains[write._domain].clk),
        ("i", "read_enable", Cat(port._en for port in reads)),
        ("i", "read_address", Cat(address(port._addr) for port in reads)),
        ("o", "read_data", Cat(port._data for port in reads)),
        ("i", "write_enable", write._en),
        ("i", "write_address", address(write._addr)),
        ("i", "write_data", write._data),
    )
