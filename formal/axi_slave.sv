// The registers answer each request of a well-behaved master once, promptly, and hold the answer.
module proof (
    input clk, rst, bus_idle,
    input axi_awvalid, axi_wvalid, axi_bready, axi_arvalid, axi_rready,
    input [7:0] axi_awaddr, axi_araddr, events,
    input [31:0] axi_wdata,
    input [3:0] axi_wstrb,
    input [106:0] progress,
    input [2:0] activity
);
  `include "outputs.svh"
  dut dut (.*);

  `include "handshake.svh"
  `HELD(assume, axi_awvalid, axi_awready, axi_awaddr)
  `HELD(assume, axi_wvalid, axi_wready, {axi_wdata, axi_wstrb})
  `HELD(assume, axi_arvalid, axi_arready, axi_araddr)
  `HELD(assert, axi_bvalid, axi_bready, axi_bresp)
  `HELD(assert, axi_rvalid, axi_rready, {axi_rdata, axi_rresp})

  // Transfers taken and not yet answered.
  reg [1:0] addresses = 0, words = 0, reads = 0;
  wire answered = axi_bvalid && axi_bready;
  always @(posedge clk) begin
    addresses <= addresses + (axi_awvalid && axi_awready) - answered;
    words <= words + (axi_wvalid && axi_wready) - answered;
    reads <= reads + (axi_arvalid && axi_arready) - (axi_rvalid && axi_rready);
    if (rst) {addresses, words, reads} <= 0;
    if (started && $past(!rst && axi_awvalid && axi_wvalid && !axi_bvalid))
      assert (axi_awready || axi_bvalid);
  end

  always @* begin
    assert (addresses == axi_bvalid && words == axi_bvalid && reads == axi_rvalid);
    assert (axi_arready || axi_rvalid);
  end
endmodule
