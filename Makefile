# Every target sets up what it needs in .venv, and in .tools if it has to fetch simulators.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --editable
CONFIG ?= 8x8
MODELS ?= ../shared/models/mlperf-tiny
ZOO ?= ../shared/models/zoo
LIBERTY ?= ../shared/asic/sky130hd_tt.lib.gz
PICTURES ?= $(ZOO)/person_detect
EXAMPLE := examples/fashion/model.tflite --input examples/fashion/input.npy

# Icarus cannot run from a path with a space in it.
TOOLS ?= $(if $(word 2,$(CURDIR)),$(HOME)/.cache/systolite/tools,$(CURDIR)/.tools)
QUICK := $(TOOLS)/newest-quick
export PATH := $(TOOLS)/bin:$(PATH)

# A line that starts with ## describes a target for `make help`, and one with ### starts a group.
.PHONY: simulator $(shell sed -n 's/^.. \([a-z-]*\): .*/\1/p' Makefile)

### Start here

## demo: run the example classifier on the RTL
demo: .venv/with-base
	$(BIN)/systolite run $(EXAMPLE) --config $(CONFIG)

## waves: record one layer of the example and open it in GTKWave; LAYER=0 chooses
waves: .venv/with-base
	@mkdir -p build
	$(BIN)/systolite run $(EXAMPLE) --config $(CONFIG) --waves build/example.vcd \
		--waves-layer $(or $(LAYER),0)
	@command -v gtkwave >/dev/null || { echo "Install GTKWave, then open build/example.gtkw." >&2; exit 2; }
	gtkwave build/example.gtkw

## test: the tests, with the testbenches and most proofs; ARGS="-k fifo" goes to pytest
test: simulator .venv/with-fpga .venv/with-formal
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

## help: list these targets
help:
	@awk '/^### /{print "\n" substr($$0, 5)} \
		/^## /{at = index($$0, ":"); printf "  %-20s%s\n", substr($$0, 4, at - 4), substr($$0, at + 2)}' Makefile

### Work on it

## lint: style, types and the direction of imports
lint: .venv/with-test .venv/with-lint .venv/with-fpga
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

## sim: the cocotb testbenches, or one of them: make sim BLOCK=pe WAVES=1 SEED=7
sim: simulator
	$(BIN)/python -m systolite_sim.testbenches $(BLOCK) $(if $(SEED),--seed $(SEED)) \
		$(if $(filter-out 0,$(WAVES)),--waves)

## formal: the proofs, each also with a planted bug; PROOF=fifo runs one
formal: .venv/with-formal
	$(BIN)/python formal/prove.py $(PROOF)

## docs: write the manual's generated tables again from their definitions
docs: .venv/with-onnx .venv/with-jax
	$(BIN)/python docs/generate.py

## synth: place and route the 8x8 core for an ECP5-85F, and fail below 100 MHz
synth: .venv/with-fpga
	$(BIN)/systolite build --board ulx3s-85f $(if $(SEED),--seed $(SEED))

## synth-train: place and route the 4x4 training core for an ECP5-85F, and fail below 40 MHz
synth-train: .venv/with-fpga
	$(BIN)/python bench/train_fpga.py

## clean: remove build and dist
clean:
	rm -rf build dist

### Slower checks

## test-slow: the other tests that take too long for every change
test-slow: simulator .venv/with-fpga .venv/with-formal
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m slow --ignore tests/sim/golden/test_dot_product.py

## test-arithmetic: on the RTL, each GPU's measured rows, and a million cases for each ieee format
test-arithmetic: .venv/with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m slow tests/sim/golden/test_dot_product.py

## test-newest: the tests, on the newest Python and libraries that resolve; ARGS= goes to pytest
test-newest: simulator
	$(BIN)/python tools/newest_environment.py "$(TOOLS)/newest" ".[test,fpga,formal]"
	"$(TOOLS)/newest/venv/bin/python" -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

## test-newest-quick: JAX functions and the example, on the newest Python that JAX runs on
test-newest-quick: .venv/with-test
	$(BIN)/python tools/newest_environment.py "$(QUICK)" ".[jax]" pytest pytest-xdist
	"$(QUICK)/venv/bin/systolite" run $(EXAMPLE) --backend model
	"$(QUICK)/venv/bin/python" -m pytest -n 2 tests/host/training/test_jax_*.py \
		tests/host/training/test_jit.py::test_pytrees_keywords_static_arguments_and_nesting \
		tests/host/training/test_jit.py::test_refusals tests/host/training/test_pmap.py::test_collectives_on_the_model

## soak: 10,000 random networks on the model, and thousands of runs on the RTL; SEED= repeats one
soak: simulator
	PYTHONPATH=examples $(BIN)/python tests/soak.py $(if $(SEED),--seed $(SEED)) $(ARGS)

## planted-faults: plant 120 faults in the gateware, and fail unless the testbenches catch 95%
planted-faults: simulator
	$(BIN)/python tests/plant_faults.py $(if $(SEED),--seed $(SEED)) $(ARGS)

## fuzz: damaged programs, models and link packets, for ten minutes each; SEED= repeats a run
fuzz: .venv/with-test
	PYTHONPATH=examples $(BIN)/python tests/fuzz.py $(if $(SEED),--seed $(SEED)) $(ARGS)

## coverage: Verilator's line coverage of both cores, which must be 95%
coverage: simulator
	$(BIN)/python tests/line_coverage.py

### Measure models

## bench: bench-tiny, bench-sim, bench-scale, and bench-zoo if ZOO is there
bench: bench-tiny bench-sim $(if $(wildcard $(ZOO)),bench-zoo) bench-scale

## bench-tiny: MLPerf Tiny on the RTL, beside Vela; MODELS= may be a clone of mlcommons/tiny
bench-tiny: .venv/with-bench .venv/with-test
	$(BIN)/python bench/mlperf_tiny.py "$(MODELS)" -o build/bench.csv
	$(BIN)/python bench/int4.py "$(MODELS)"

## bench-zoo: every model of a folder, on the numpy model and on the RTL, beside Vela
bench-zoo: .venv/with-bench .venv/with-test
	$(BIN)/python bench/zoo.py "$(ZOO)"

## bench-networks: networks shaped as YOLOv8n and MobileNetV3-small, on the RTL; ARGS="--size 640"
bench-networks: .venv/with-bench .venv/with-test
	PYTHONPATH=examples $(BIN)/python bench/networks.py build/networks $(ARGS)

## bench-layers: a transformer's layers on the RTL, each as a model of its own
bench-layers: .venv/with-bench .venv/with-test
	PYTHONPATH=examples $(BIN)/python bench/layers.py

## bench-pytorch: timm's ResNet-18, exported, quantised to int8 on PICTURES and run on the RTL
IMAGENET := --pixel-mean 123.675,116.28,103.53 --pixel-std 58.395,57.12,57.375
bench-pytorch: .venv/with-pytorch
	@mkdir -p build
	$(BIN)/python bench/export_resnet18.py build/resnet18.onnx
	$(BIN)/systolite quantize build/resnet18.onnx --samples "$(PICTURES)" $(IMAGENET) \
		--bits 8 -o build/resnet18_int8.onnx || test $$? = 1  # Lost quality does not change the speed.
	$(BIN)/systolite run build/resnet18_int8.onnx --config 16x16 --input "$(PICTURES)" $(IMAGENET)

## bench-transformers: five encoders and CNNs, and two language models; NAMES= chooses
bench-transformers: simulator .venv/with-pytorch
	$(BIN)/python bench/export_transformers.py build/transformers $(NAMES)
	$(BIN)/python bench/encoders.py build/transformers $(NAMES)
	$(BIN)/python bench/decoders.py $(NAMES)

## bench-keras: a Conv1D network, trained, converted and checked on the RTL
bench-keras: .venv/with-keras
	$(BIN)/python bench/export_keras.py build/keras
	$(BIN)/systolite run build/keras/model.tflite --input build/keras/input.npy \
		--labels build/keras/labels.npy --check

## bench-train: how busy the training core's array is; STEPS=50 also compares RTL and model
bench-train: .venv/with-jax
	$(BIN)/python bench/train.py --steps $(or $(STEPS),0)

## bench-pod: all-reduce and training on the pod's RTL, and the plot of estimated scaling
bench-pod: .venv/with-jax .venv/with-bench
	$(BIN)/python bench/pod.py

### Measure hardware

## bench-fpga: a bitstream for every board, and each one's latency; BOARDS= chooses
bench-fpga: .venv/with-fpga .venv/with-bench .venv/with-test
	$(BIN)/python bench/fpga.py "$(MODELS)" $(BOARDS) -o build

## bench-dram: the boards with DRAM on mobilenet_v2_224, MiniLM and SmolLM2, on the RTL
bench-dram: simulator .venv/with-fpga .venv/with-pytorch
	$(BIN)/python bench/export_transformers.py build/transformers minilm
	$(BIN)/python bench/encoders.py build/transformers minilm
	$(BIN)/python bench/dram.py ulx3s-85f-sdram "$(ZOO)/mobilenet_v2_224/model.tflite"
	$(BIN)/python bench/dram.py ecpix5-85f "$(ZOO)/mobilenet_v2_224/model.tflite" \
		build/transformers/minilm/quantised.onnx HuggingFaceTB/SmolLM2-135M-Instruct

## bench-asic: 4x4, 8x8 and 16x16 in the cells of LIBERTY, with kws's energy; SIZES= chooses
bench-asic: simulator
	$(BIN)/python bench/asic.py "$(LIBERTY)" "$(MODELS)/kws/model.tflite" $(SIZES)

## bench-area: fit the area estimate, and check it on other synthesis runs
bench-area: .venv/with-base
	$(BIN)/python bench/area.py

## bench-formats: each number format's area, clock, utilisation and error, into docs/formats.md
bench-formats: .venv/with-fpga .venv/with-bench
	$(BIN)/python bench/formats.py

## bench-scale: tpuv1's export and roofline, and resnet8 on 32x32 and 64x64
bench-scale: .venv/with-bench .venv/with-test
	$(BIN)/python bench/scale.py "$(MODELS)"

## bench-scalesim: matrix products on the RTL, beside SCALE-Sim
bench-scalesim: .venv/with-scalesim
	$(BIN)/python bench/scalesim_check.py

## bench-tutorial: the three dataflows, products beside numpy, and an approximate multiplier's area
bench-tutorial: .venv/with-fpga
	$(BIN)/python bench/dataflows.py
	$(BIN)/python bench/matmul.py
	$(BIN)/python examples/tutorial/own_pe.py --fpga

### Measure the tools

## bench-sim: the simulators' speed on the core and on a bare array
bench-sim: .venv/with-bench .venv/with-test
	$(BIN)/python bench/simulation.py "$(MODELS)"

## bench-model: the model backend's time for mobilenet_v2_224, which must be within 3 of tflite-micro's
bench-model: .venv/with-check
	$(BIN)/python bench/model_backend.py "$(ZOO)/mobilenet_v2_224/model.tflite"

## bench-build: the time and memory that a simulator's first build takes
bench-build: .venv/with-bench
	$(BIN)/python bench/first_build.py --config $(CONFIG)

## bench-growth: time and memory at ten times the usual model, context and samples
bench-growth: .venv/with-test
	PYTHONPATH=examples $(BIN)/python bench/growth.py

simulator: .venv/with-test
	@$(BIN)/python tools/ensure_simulator.py "$(TOOLS)"

.venv/with-base: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Systolite needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/with-%: pyproject.toml .venv/with-base
	$(INSTALL) ".[$*]"
	@touch $@
