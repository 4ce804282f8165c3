// AXI's rule for every channel: once valid, nothing changes until ready. Reset clears valid.
// CHECK is `assert` for the design's side, and `assume` for the other.
`define HELD(CHECK, valid, ready, payload) \
  always @(posedge clk) if (started) begin \
    if ($past(rst)) begin CHECK (!valid); end \
    else if ($past(valid && !ready)) begin CHECK (valid && $stable(payload)); end \
  end

reg started = 0;
always @(posedge clk) started <= 1;
