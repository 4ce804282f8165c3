// The terms add up to a * w, for every a and w.
module proof (input signed [7:0] a, w);
  wire signed [23:0] product;
  dut dut (.*);

  always @* assert (product == a * w);
endmodule
