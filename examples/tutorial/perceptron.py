"""A perceptron with 3 inputs, 4 hidden units and 2 outputs, written by hand and run on the RTL."""

import numpy as np

import systolite
from systolite_sim.rtl.machine import RtlMachine

CORE = systolite.Config(rows=8, cols=8)
INPUT = np.array([0.5, -0.25, 0.75])
HIDDEN = np.array([[1.5, -1, 0.5, 1.75], [-2, 0.25, 1, -0.5], [1, -1.5, -0.75, 0.5]])
OUTPUT = np.array([[1.5, -1], [-2, 1.25], [0.5, 1.75], [1, -1.5]])

LISTING = """
read_host_memory memory=0 buffer=0 length=3   ; The input, into the unified buffer
read_weights memory=64 length=24 depth=3      ; Both layers' tiles, into the weight FIFO
read_weights memory=128 length=32 depth=4
read_parameters memory=192 length=400         ; The sigmoid, and each layer's scale
load_table

sync unit=matrix on=load count=1              ; Wait for the input
matmul address=0 width=3 depth=3
activate address=8 channels=4 table=1

sync unit=matrix on=activation count=2        ; Wait for the table and the hidden layer
matmul address=8 width=4 depth=4
activate address=16 channels=2 table=1

sync unit=store on=activation count=3
write_host_memory memory=8 buffer=16 length=2
halt
"""


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def int8(values: np.ndarray, steps: int) -> np.ndarray:
    """With that many steps to 1.0."""
    return np.clip(np.round(values * steps), -128, 127).astype(np.int8)


def tile(weights: np.ndarray) -> bytes:
    """As wide as the array, and bottom row first, as weights shift down into it."""
    return np.pad(int8(weights, 64), ((0, 0), (0, CORE.cols - weights.shape[1])))[::-1].tobytes()


def main() -> None:
    # A product has 128 × 64 steps to 1.0 and the table's index 16, so each sum is scaled by 2**-9:
    # no bias, a multiplier of one half and an exponent of -8, each byte once for every column.
    record = np.array([(0, 1 << 30, -8)], "<i4,<u4,i1").view(np.uint8).repeat(CORE.cols).tobytes()
    table = int8(sigmoid(np.arange(-128, 128) / 16), 128).tobytes()
    code = systolite.assemble(LISTING, CORE)

    machine = RtlMachine(CORE, 1024)
    machine.write(0, int8(INPUT, 128).tobytes())
    machine.write(64, tile(HIDDEN))
    machine.write(128, tile(OUTPUT))
    machine.write(192, table + record + record)
    machine.write(640, code)
    machine.start(640, 640 + len(code))
    cycles = machine.wait().cycles

    outputs = np.frombuffer(machine.read(8, 2), np.int8) / 128
    print(f"RTL:   {outputs.round(3)} in {cycles} cycles")
    print(f"float: {sigmoid(sigmoid(INPUT @ HIDDEN) @ OUTPUT).round(3)}")


if __name__ == "__main__":
    main()
