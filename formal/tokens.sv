// Nothing passes a `sync` before its count is reached, and a `sync` that is met does not linger.
//
// fifo.sv proves that the FIFO inside keeps the order. This proves how its head is taken.
module proof (
    input clk, rst, i_valid, o_ready,
    input [41:0] i_payload,
    input [77:0] completed
);
  localparam SYNC = 5, UNITS = 6, TALLY = 13;
  `include "outputs.svh"
  dut dut (.*);

  (* hierconn *) wire \dut.fifo_o_valid , \dut.fifo_o_ready ;
  (* hierconn *) wire [41:0] \dut.fifo_o_payload ;
  initial assume (!\dut.fifo_o_ready );  // As after a reset.
  wire [41:0] head = \dut.fifo_o_payload ;
  wire [2:0] on = head[13:11];
  wire present = \dut.fifo_o_valid , taken = present && \dut.fifo_o_ready ;
  wire is_sync = present && head[7:0] == SYNC;
  wire reached = completed[TALLY*on+:TALLY] >= head[14+:TALLY];

  reg started = 0;
  integer unit;
  always @(posedge clk) begin
    started <= 1;
    // Counts only rise during a run.
    for (unit = 0; unit < UNITS; unit = unit + 1)
      if (started && !$past(rst))
        assume (completed[TALLY*unit+:TALLY] >= $past(completed[TALLY*unit+:TALLY]));
    if (started && $past(!rst && is_sync && reached && !taken)) assert (is_sync && taken);
    // Any other is offered within a cycle, and leaves once its unit has taken it, and only then.
    if (started && $past(!rst && present && !is_sync && !taken)) assert (o_valid != taken);
    if (started && !is_sync) assert (taken == $past(!rst && o_valid && o_ready));
  end

  always @* begin
    if (is_sync) assume (on < UNITS);  // The sequencer refuses any other.
    if (is_sync) assert (!o_valid && (reached || !taken));
    if (o_valid) assert (present && !taken && o_payload == head);
    if (\dut.fifo_o_ready ) assert (present);
  end
endmodule
