// The PE adds its activation times the weight that was last swapped in, and passes the rest on.
module proof #(parameter PRODUCT_CYCLES = 0) (
    input clk, shift_in, swap_in,
    input signed [7:0] a_in, weight_in,
    input signed [18:0] sum_in
);
  wire signed [7:0] a_out, weight_out;
  wire signed [18:0] sum_out;
  wire shift_out, swap_out, rst = 0;
  dut dut (.*);

  // Long multiplication, with no `*`. The weight's top bit is worth -128.
  reg signed [7:0] shadow = 0, weight = 0;
  reg signed [15:0] product;
  integer n;
  always @* begin
    product = 0;
    for (n = 0; n < 7; n = n + 1) if (weight[n]) product = product + (a_in <<< n);
    if (weight[7]) product = product - (a_in <<< 7);
  end

  reg [15:0] last_product = 0, older_product = 0;
  wire signed [15:0] addend = PRODUCT_CYCLES ? older_product : product;
  reg started = 0;
  always @(posedge clk) begin
    started <= 1;
    {older_product, last_product} <= {last_product, product};
    if (shift_in) shadow <= weight_in;
    if (swap_in) weight <= shadow;
    if (started) begin
      assert (sum_out == $past(19'(sum_in + addend)));
      assert ({a_out, shift_out, swap_out} == $past({a_in, shift_in, swap_in}));
    end
  end

  (* hierconn *) wire [7:0] \dut.weight ;
  initial assume (\dut.weight == 0);  // The model starts with the PE's own weight.
  always @* assert (weight_out == shadow && \dut.weight == $unsigned(weight));
endmodule
