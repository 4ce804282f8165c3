// The memory port keeps AXI's rules, whatever the slave and its own clients do, and in an abort.
module proof (
    input clk, rst, abort,
    input [15:0] base, size,
    input axi_arready, axi_awready, axi_wready, axi_bvalid, axi_rvalid, axi_rlast, axi_bid, axi_rid,
    input [1:0] axi_bresp, axi_rresp,
    input [31:0] axi_rdata,
    input readers_0_request_valid, readers_0_response_ready, writer_request_valid,
    input readers_1_request_valid, readers_1_response_ready,
    input [23:0] readers_0_request_payload, readers_1_request_payload,
    input [59:0] writer_request_payload
);
  `include "outputs.svh"
  dut dut (.*);

  `include "handshake.svh"
  `HELD(assert, axi_arvalid, axi_arready, {axi_araddr, axi_arlen, axi_arsize, axi_arburst})
  `HELD(assert, axi_awvalid, axi_awready, {axi_awaddr, axi_awlen, axi_awsize, axi_awburst})
  `HELD(assert, axi_wvalid, axi_wready, {axi_wdata, axi_wstrb, axi_wlast})

  function well_formed(input [23:0] burst);
    well_formed = burst[22:17] >= burst[5:0];
  endfunction
  function legal(input [15:0] address, input [7:0] len);
    legal = len < 16 && address[1:0] == 0 && address[11:0] + 4 * len < 4096;
  endfunction

  // Each write burst has exactly the beats that its address promised, and marks the last.
  reg address_waited = 0, beat_waited = 0;
  reg [8:0] owed_before = 0;
  wire new_address = axi_awvalid && !address_waited, new_beat = axi_wvalid && !beat_waited;
  wire [8:0] owed = new_address ? axi_awlen + 1 : owed_before - new_beat;
  always @(posedge clk) begin
    address_waited <= axi_awvalid && !axi_awready;
    beat_waited <= axi_wvalid && !axi_wready;
    owed_before <= owed;
    if (rst) {address_waited, beat_waited, owed_before} <= 0;
  end

  (* hierconn *) wire [4:0] \dut.left ;
  (* hierconn *) wire [23:0] \dut.request ;
  (* hierconn *) wire \dut.chosen , \dut.sending ;
  initial assume (\dut.left == 0 && !\dut.chosen && !\dut.sending );  // As after a reset.
  always @* begin
    assume (well_formed(readers_0_request_payload) && well_formed(readers_1_request_payload));
    assume (well_formed(writer_request_payload[23:0]));
    if (axi_arvalid) assert (legal(axi_araddr, axi_arlen));
    if (axi_awvalid) assert (legal(axi_awaddr, axi_awlen));
    if (new_address) assert (owed_before == 0 && !new_beat);
    if (new_beat) assert (owed_before != 0 && axi_wlast == (owed == 0));

    // For induction.
    assert (\dut.left == owed && \dut.sending == (owed != 0));
    if (\dut.chosen ) assert (well_formed(\dut.request ));
  end
endmodule
