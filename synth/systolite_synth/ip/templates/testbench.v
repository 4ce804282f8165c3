// {{ title }}: a testbench that checks itself.
//
// It first tests the module {{ ram }}, in each shape that the core uses. It then runs one sample of
// a model, from a memory that stalls at random, and compares each byte of the results with the
// golden model's. It prints PASS, or FAIL and the reason. Run it with `make test`.

module {{ top }}_tb;
  localparam MEMORY_BYTES = {{ memory_bytes }};
  localparam BUS_BYTES = {{ bus.bus_bytes }};

  reg [7:0] memory [0:MEMORY_BYTES-1];
  reg [7:0] tensors [0:{{ tensor_bytes - 1 }}];
  reg clock = 0;
  reg resetting = 1;
  reg running = 0;
  reg [7:0] register = 0;
  reg [31:0] written = 0;
  reg writing = 0;
  reg reading = 0;
  reg [31:0] answer;
  integer cycles = 0;
  event settled;  // Just before each rising edge, for a monitor of your own.

{% for name, (bits, is_input) in ports.items() %}
  wire {% if bits > 1 %}[{{ bits - 1 }}:0] {% endif %}{{ name }};
{% endfor %}

  {{ top }} dut (
{% for name in ports %}
    .{{ name }}({{ name }}){{ "," if not loop.last }}
{% endfor %}
  );

  assign aclk = clock;
  assign aresetn = !resetting;
  assign {s_axi_awaddr, s_axi_araddr, s_axi_wdata} = {register, register, written};
  assign {s_axi_awvalid, s_axi_wvalid, s_axi_arvalid} = {writing, writing, reading};
  assign {s_axi_wstrb, s_axi_bready, s_axi_rready} = 6'b111111;

{% for port in ["m_axi", "m_axi_weights"] if port ~ "_araddr" in ports %}
  {{ top }}_tb_reads {{ port }}_reads (
    aclk, resetting, {{ port }}_arvalid, {{ port }}_arready, {{ port }}_araddr, {{ port }}_arlen,
    {{ port }}_rvalid, {{ port }}_rready, {{ port }}_rdata, {{ port }}_rlast
  );
  assign { {{- port }}_rid, {{ port }}_rresp} = 0;
{% endfor %}
  {{ top }}_tb_writes m_axi_writes (
    aclk, resetting, m_axi_awvalid, m_axi_awready, m_axi_awaddr, m_axi_wvalid, m_axi_wready,
    m_axi_wdata, m_axi_wstrb, m_axi_wlast, m_axi_bvalid, m_axi_bready
  );
  assign {m_axi_bid, m_axi_bresp} = 0;

  wire [{{ shapes | length - 1 }}:0] rams_tested;
{% for shape in shapes %}
  {{ top }}_tb_ram #({{ shape | join(", ") }}) ram{{ loop.index0 }} (rams_tested[{{ loop.index0 }}]);
{% endfor %}

  // One cycle. Whatever calls this changes the core's inputs while the clock is low.
  task tick;
    begin
      #1 -> settled;
      #1 clock = 1;
      #1 clock = 0;
    end
  endtask

  task access(input is_write, input [7:0] offset, input [31:0] value);
    integer waited;
    begin
      {writing, reading, register, written} = {is_write, !is_write, offset, value};
      for (waited = 0; (is_write ? s_axi_bvalid : s_axi_rvalid) !== 1'b1; waited = waited + 1) begin
        if (waited == 100) begin
          $display("FAIL: the core does not answer at its register %h", offset);
          $finish;
        end
        tick;
      end
      {writing, reading, answer} = {2'b00, s_axi_rdata};
      tick;
    end
  endtask

  task write(input integer address, input integer from, input integer bytes);
    integer n;
    for (n = 0; n < bytes; n = n + 1) memory[address + n] = tensors[from + n];
  endtask

  task check(input integer address, input integer from, input integer bytes);
    integer n;
    for (n = 0; n < bytes; n = n + 1)
      if (memory[address + n] !== tensors[from + n]) begin
        $display("FAIL: byte %0d of the tensor at %0d is %h, and should be %h", n, address,
                 memory[address + n], tensors[from + n]);
        $finish;
        #1;
      end
  endtask

  task run(input [31:0] start, input [31:0] stop, input integer limit);
    integer waited;
    begin
{% set at = registers.OFFSETS %}
      access(1, {{ at.program_start }}, start);  // program_start
      access(1, {{ at.program_end }}, stop);  // program_end
      access(1, {{ at.control }}, {{ registers.START }});  // control: start
      running = 1;
      for (waited = 0; irq !== 1'b1; waited = waited + 1) begin
        if (waited == limit) begin
          $display("FAIL: the run has not ended after %0d cycles", limit);
          $finish;
        end
        tick;
      end
      running = 0;
      access(0, {{ at.status }}, 0);  // status
      if (answer[4:0] !== 5'b00010) begin
        $display("FAIL: the run ended with the status %h", answer);
        $finish;
      end
      access(1, {{ at.interrupt }}, 1);  // interrupt: clear
      access(0, {{ at.cycles }}, 0);  // cycles
      cycles = cycles + answer;
    end
  endtask

  integer n;
  initial begin
    for (n = 0; n < MEMORY_BYTES; n = n + 1) memory[n] = 0;
    $readmemh("{{ top }}_image.hex", memory, {{ image.address }}, {{ image.address + image.data | length - 1 }});
    $readmemh("{{ top }}_tensors.hex", tensors);
    #1 wait (&rams_tested);
    repeat (2) tick;
    resetting = 0;
    tick;
    access(1, {{ at.size }}, MEMORY_BYTES);  // size
    access(1, {{ at.interrupt_enable }}, 1);  // interrupt_enable
{% for call in calls %}
    {{ call }}
{% endfor %}
    $display("PASS, in %0d cycles", cycles);
    $finish;
  end
endmodule

// The memory's side of an AXI master's reads. A burst's first beat comes 20 cycles after it is asked for.
module {{ top }}_tb_reads (
  input clock, resetting,
  input arvalid, output arready, input [{{ bus.address_bits - 1 }}:0] araddr, input [7:0] arlen,
  output reg rvalid, input rready, output reg [{{ 8 * bus.bus_bytes - 1 }}:0] rdata, output reg rlast
);
  reg [63:0] address [0:7];
  reg [7:0] length [0:7];
  integer due [0:7];
  reg [2:0] oldest = 0, newest = 0;
  reg [7:0] beat = 0;
  reg [15:0] dice = 1;
  integer now = 0, n;

  assign arready = newest + 3'd1 != oldest && dice[3:0] != 0;
  always @(posedge clock) begin
    now <= now + 1;
    dice <= dice * 16'd25173 + 16'd13849;
    if (arvalid && arready && !resetting) begin
      if (araddr + (arlen + 64'd1) * {{ top }}_tb.BUS_BYTES > {{ top }}_tb.MEMORY_BYTES) begin
        $display("FAIL: the core reads outside its memory, at %h", araddr);
        $finish;
      end
      {address[newest], length[newest]} <= {64'd0 + araddr, arlen};
      due[newest] <= now + 19;
      newest <= newest + 3'd1;
    end
    if (resetting || rready) rvalid <= 0;
    if (oldest != newest && now >= due[oldest] && (!rvalid || rready) && dice[15:12] != 0) begin
      for (n = 0; n < {{ bus.bus_bytes }}; n = n + 1)
        rdata[8 * n +: 8] <= {{ top }}_tb.memory[address[oldest] + beat * {{ bus.bus_bytes }} + n];
      {rvalid, rlast} <= {1'b1, beat == length[oldest]};
      beat <= beat == length[oldest] ? 8'd0 : beat + 8'd1;
      if (beat == length[oldest]) oldest <= oldest + 3'd1;
    end
  end
endmodule

// The memory's side of its writes, one burst at a time.
module {{ top }}_tb_writes (
  input clock, resetting,
  input awvalid, output awready, input [{{ bus.address_bits - 1 }}:0] awaddr,
  input wvalid, output wready, input [{{ 8 * bus.bus_bytes - 1 }}:0] wdata, input [{{ bus.bus_bytes - 1 }}:0] wstrb, input wlast,
  output reg bvalid, input bready
);
  reg in_burst = 0;
  reg [63:0] address;
  reg [15:0] dice = 2;
  integer n;

  assign awready = !in_burst && !bvalid;
  assign wready = in_burst && dice[15:12] != 0;
  always @(posedge clock) begin
    dice <= dice * 16'd25173 + 16'd13849;
    if (resetting || bready) bvalid <= 0;
    if (awvalid && awready && !resetting) {in_burst, address} <= {1'b1, 64'd0 + awaddr};
    if (wvalid && wready) begin
      if (address >= {{ top }}_tb.MEMORY_BYTES) begin
        $display("FAIL: the core writes outside its memory, at %h", address);
        $finish;
      end
      for (n = 0; n < {{ bus.bus_bytes }}; n = n + 1)
        if (wstrb[n]) {{ top }}_tb.memory[address + n] = wdata[8 * n +: 8];
      address <= address + {{ bus.bus_bytes }};
      if (wlast) {in_burst, bvalid} <= 2'b01;
    end
  end
endmodule

// Holds one shape of {{ ram }} to its rules. It writes every word, then reads and writes a few of
// them at random, and then reads every word.
module {{ top }}_tb_ram #(
  parameter DEPTH = 2, WIDTH = 1, ADDRESS_BITS = 1, ENABLES = 1, READS = 1
) (output reg tested);
  localparam SHARE = WIDTH / ENABLES, MIXED = 400;
  reg clk = 0;
  reg [READS-1:0] read_enable = 0;
  reg [READS*ADDRESS_BITS-1:0] read_address = 0;
  wire [READS*WIDTH-1:0] read_data;
  reg [ENABLES-1:0] write_enable = 0;
  reg [ADDRESS_BITS-1:0] write_address = 0;
  reg [WIDTH-1:0] write_data = 0;

  {{ ram }} #(
    .DEPTH(DEPTH), .WIDTH(WIDTH), .ADDRESS_BITS(ADDRESS_BITS), .ENABLES(ENABLES), .READS(READS)
  ) ram (
    .clk(clk), .read_enable(read_enable), .read_address(read_address), .read_data(read_data),
    .write_enable(write_enable), .write_address(write_address), .write_data(write_data)
  );

  reg [WIDTH-1:0] words [0:DEPTH-1];
  reg [WIDTH-1:0] changed;
  reg [READS*WIDTH-1:0] expected = 0, known = 0;
  reg [31:0] dice = 1;
  reg [WIDTH+15:0] noise = 0;
  reg [ADDRESS_BITS-1:0] address;
  reg is_mixed;
  integer step, n;

  task roll;
    dice = dice * 32'd1664525 + 32'd1013904223;
  endtask

  initial begin
    tested = 0;
    for (step = 0; step < 2 * DEPTH + MIXED; step = step + 1) begin
      is_mixed = step >= DEPTH && step < DEPTH + MIXED;
      for (n = 0; n < WIDTH; n = n + 16) begin
        roll;
        noise = {noise, dice[31:16]};
      end
      write_data = noise;
      write_address = is_mixed ? dice[15:14] % DEPTH : step % DEPTH;
      for (n = 0; n < ENABLES; n = n + 1) begin
        roll;
        write_enable[n] = is_mixed ? dice[31] : step < DEPTH;
        changed[n * SHARE +: SHARE] = {SHARE{write_enable[n]}};
      end
      for (n = 0; n < READS; n = n + 1) begin
        roll;
        read_enable[n] = is_mixed ? dice[31] : step >= DEPTH;
        address = is_mixed ? dice[30:29] % DEPTH : (step + n) % DEPTH;
        if (READS > 1 && n == 0 && write_enable) address = write_address;
        read_address[n * ADDRESS_BITS +: ADDRESS_BITS] = address;
        if (read_enable[n]) begin
          expected[n * WIDTH +: WIDTH] = words[address];
          known[n * WIDTH +: WIDTH] = address == write_address ? ~changed : {WIDTH{1'b1}};
        end
        if (READS > 1 && write_enable) known[n * WIDTH +: WIDTH] = 0;
      end
      words[write_address] = words[write_address] & ~changed | write_data & changed;
      #1 clk = 1;
      #1 clk = 0;
      if ((read_data & known) !== (expected & known)) begin
        $display("FAIL: {{ ram }} with %0d words of %0d bits reads %h at step %0d, and should read %h",
                 DEPTH, WIDTH, read_data & known, step, expected & known);
        $finish;
      end
    end
    tested = 1;
  end
endmodule
