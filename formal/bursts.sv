// No burst that is cut from a run ends before it starts, which axi_master.sv takes as given.
module proof (
    input clk, rst, i_valid, o_ready, last,
    input [16:0] address,
    input [15:0] length,
    input [5:0] skew
);
  wire [33:0] i_payload = {last, length, address};
  wire i_ready, o_valid, o_last;
  wire [16:0] o_address;
  wire [5:0] o_final;
  wire [23:0] o_payload;
  assign {o_last, o_final, o_address} = o_payload;
  dut dut (.*);

  `include "handshake.svh"
  `HELD(assert, o_valid, o_ready, o_payload)

  (* hierconn *) wire [16:0] \dut.final ;
  wire [16:0] remaining = \dut.final - o_address;
  always @* begin
    assume (length != 0);  // The sequencer refuses a length of zero.
    if (o_valid) assert (o_final >= o_address[5:0] && !remaining[16]);
  end
endmodule
