// The FIFO gives out every item once, unchanged and in order, and holds at least DEPTH.
//
// The solver picks one item to watch. It must come out when those ahead of it have gone.
module proof #(parameter DEPTH = 4, LATENCY = 2) (
    input clk, rst, i_valid, o_ready, watch_this_one,
    input [1:0] i_payload
);
  localparam BITS = $clog2(DEPTH);
  wire i_ready, o_valid;
  wire [1:0] o_payload;
  dut dut (.*);

  wire push = i_valid && i_ready, pop = o_valid && o_ready;
  reg [BITS+1:0] count = 0, ahead = 0;
  reg watching = 0;
  reg [1:0] watched, waited = 0;

  always @(posedge clk) begin
    count <= count + push - pop;
    waited <= count && !o_valid ? waited + 1 : 0;
    if (!watching && push && watch_this_one) begin
      watching <= 1;
      watched <= i_payload;
      ahead <= count - pop;
    end else if (watching && pop) begin
      watching <= ahead != 0;
      ahead <= ahead - 1;
    end
    if (rst) {count, watching, waited} <= 0;
  end

  always @* begin
    if (watching && ahead == 0 && o_valid) assert (o_payload == watched);
    if (o_valid) assert (count != 0);
    if (count < DEPTH) assert (i_ready);
    assert (waited < LATENCY);
  end

  // For induction: where inside the watched item is.
  (* hierconn *) wire [BITS:0] \dut.head , \dut.tail ;
  (* hierconn *) wire \dut.fetched , \dut.full , \dut.empty ;
  (* hierconn *) wire [1:0] \dut.sram_read_data ;
  initial assume (\dut.head == 0 && \dut.tail == 0 && !\dut.fetched );  // As after a reset.
  initial assume (!\dut.full && \dut.empty );
  wire [1:0] words[0:DEPTH-1];
  `include "words.svh"
  wire [BITS:0] stored = \dut.tail - \dut.head ;
  wire [1:0] in_output = LATENCY == 3 && o_valid, in_registers = in_output + \dut.fetched ;
  wire [BITS-1:0] slot = \dut.head + ahead - in_registers;

  always @* begin
    assert (stored <= DEPTH && count == stored + in_registers);
    assert (\dut.full == (stored == DEPTH) && \dut.empty == (stored == 0));
    if (watching) begin
      assert (ahead < count);
      if (ahead >= in_registers) assert (words[slot] == watched);
      else if (ahead >= in_output) assert (\dut.sram_read_data == watched);
    end
  end
endmodule
