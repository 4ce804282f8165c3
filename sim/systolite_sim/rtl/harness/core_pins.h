// The ports of one core, and the hooks of a memory that is simulated in a library of its own.

#define EACH_AXI_REQUEST(X, p) \
  X(p, axi_araddr) X(p, axi_arlen) X(p, axi_arvalid) X(p, axi_awaddr) X(p, axi_awlen) \
  X(p, axi_awvalid) X(p, axi_bready) X(p, axi_rready) X(p, axi_wdata) X(p, axi_wlast) \
  X(p, axi_wstrb) X(p, axi_wvalid)
#define EACH_AXI_ANSWER(X, p) \
  X(p, axi_arready) X(p, axi_awready) X(p, axi_bresp) X(p, axi_bvalid) X(p, axi_rdata) \
  X(p, axi_rlast) X(p, axi_rresp) X(p, axi_rvalid) X(p, axi_wready)
#define EACH_OTHER_PIN(X, p) \
  X(p, irq) X(p, s_axi_araddr) X(p, s_axi_arready) X(p, s_axi_arvalid) X(p, s_axi_awaddr) \
  X(p, s_axi_awready) X(p, s_axi_awvalid) X(p, s_axi_bready) X(p, s_axi_bvalid) X(p, s_axi_rdata) \
  X(p, s_axi_rready) X(p, s_axi_rvalid) X(p, s_axi_wdata) X(p, s_axi_wstrb) X(p, s_axi_wvalid) \
  X(p, trace_kind) X(p, trace_moving) X(p, trace_retired) X(p, trace_running)

#define DECLARE_PIN(p, name) Pin p##name;
struct CorePins {
  EACH_AXI_REQUEST(DECLARE_PIN, m_) EACH_AXI_ANSWER(DECLARE_PIN, m_) EACH_OTHER_PIN(DECLARE_PIN, )
};

// Those of `design` whose names start with `p`.
#define FIND_PIN(p, name) design.p##name,
#define CORE_PINS(p) \
  CorePins{EACH_AXI_REQUEST(FIND_PIN, p##m_) EACH_AXI_ANSWER(FIND_PIN, p##m_) EACH_OTHER_PIN(FIND_PIN, p)}

// It `drive`s its answers before the core settles, and `watch`es the requests after that.
struct OuterMemory {
  virtual void drive(CorePins &core) = 0;
  virtual void watch(CorePins &core) = 0;
  virtual void reset() = 0;
  virtual ~OuterMemory() = default;
};
