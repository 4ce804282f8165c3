// Maps Yosys's adder, $alu, to a Gowin carry chain that no carry enters from logic.
//
// nextpnr 0.11 mis-packs a chain whose first carry is not a constant: the cell that it puts in
// front ORs in the carry of whatever is placed next to it (github.com/YosysHQ/nextpnr/issues/1799).
// It also cuts a chain wherever logic reads a carry, and treats the rest as such a chain.

(* techmap_celltype = "$alu" *)
module _70_gowin_adder (A, B, CI, BI, X, Y, CO);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  parameter _TECHMAP_CONSTMSK_CI_ = 0;
  localparam ADD_OR_SUBTRACT = 2;

  (* force_downto *) input [A_WIDTH-1:0] A;
  (* force_downto *) input [B_WIDTH-1:0] B;
  input CI, BI;
  output [Y_WIDTH-1:0] X, Y, CO;

  wire _TECHMAP_FAIL_ = Y_WIDTH <= 2;  // LUTs are smaller.

  wire [Y_WIDTH-1:0] a, b;
  \$pos #(.A_SIGNED(A_SIGNED), .A_WIDTH(A_WIDTH), .Y_WIDTH(Y_WIDTH)) extend_a (.A(A), .Y(a));
  \$pos #(.A_SIGNED(B_SIGNED), .A_WIDTH(B_WIDTH), .Y_WIDTH(Y_WIDTH)) extend_b (.A(B), .Y(b));

  wire [Y_WIDTH:0] carry;
  genvar n;
  generate
    if (_TECHMAP_CONSTMSK_CI_)
      assign carry[0] = CI;
    else  // One more bit below the sum adds CI + 1, which carries just when CI is set.
      ALU #(.ALU_MODE(ADD_OR_SUBTRACT)) first (
          .I0(CI), .I1(1'b1), .I3(1'b1), .CIN(1'b0), .COUT(carry[0]));
    for (n = 0; n < Y_WIDTH; n = n + 1) begin : place
      ALU #(.ALU_MODE(ADD_OR_SUBTRACT)) adder (
          .I0(a[n]), .I1(b[n]), .I3(~BI), .CIN(carry[n]), .COUT(carry[n+1]), .SUM(Y[n]));
    end
  endgenerate

  // A signed comparison reads an inner carry. That is worked back from the sum's next bit.
  assign X = a ^ b ^ {Y_WIDTH{BI}};
  assign CO = {carry[Y_WIDTH], X ^ Y} >> 1;
endmodule
