"""ShiDianNao's work: an int8 CNN on a stream of frames, with all of its weights on chip.

The inference core streams its weights from memory, so this runs on the training core, whose vector
memory can keep them. The whole stream is one scan. Its logits are tflite-micro's, bit for bit.
The scan's body must fit the instruction memory, or it would be fetched again for each frame.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import systolite
from systolite.importers import read_model
from systolite.ir import graph
from systolite.references import open_reference
from systolite.training.run import Run

FASHION = Path(__file__).parents[1] / "fashion"
MODEL = (FASHION / "model.tflite").read_bytes()
NETWORK = read_model(MODEL, "model.tflite")
LAYERS = NETWORK.layers[:-1]
"""All but the softmax, which does not change the class."""


def rescale(x: Array, multiplier: Any, exponent: Any) -> Array:
    """``x * multiplier * 2**(exponent - 31)`` with TFLite's two roundings, in 32-bit pieces.

    ``x`` must be within ±2**29, and the exponent 0 or less.
    """
    x1, x0, m1, m0 = x >> 15, x & 0x7FFF, multiplier >> 16, multiplier & 0xFFFF
    low = x1 * m0 + (x0 * m0 >> 15) + 2**15
    x = x1 * m1 + (x0 * m1 + (low >> 1) >> 15)  # Over 2**31, with ties up
    half = 1 << -exponent >> 1
    return x + jnp.maximum(half + (x >> 31), 0) >> -exponent  # With ties away from zero


def convolve(layer: Any, x: Array, weights: Array) -> Array:
    window, sizes = layer.window, (x.shape[1:3], layer.output.shape[1:3])
    axes = zip(window.padding, window.stride, window.kernel, *sizes, strict=True)
    padding = [(before, (m - 1) * step + k - n - before) for before, step, k, n, m in axes]
    weights = weights.reshape(*window.kernel, -1, weights.shape[-1])
    return lax.conv_general_dilated(
        x,
        weights,
        window.stride,
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // weights.shape[2],
    )


def tiles(x: Array) -> Array:
    """This network's pools are 2×2, with a stride of 2. Their windows become axes 2 and 4."""
    return x.reshape(1, x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)


def apply(layer: Any, parameters: Any, x: Array, other: Array | None = None) -> Array:
    """One layer. Each tensor is held less its zero point, so it is padded with 0."""
    zero = layer.output.zero_point
    match layer:
        case graph.Weighted():
            weights, bias, *scale = parameters
            x = x.astype(float)  # Bytes are exact in bf16, and these layers' sums in fp32.
            x = x @ weights if isinstance(layer, graph.Dense) else convolve(layer, x, weights)
            x = rescale(x.astype(int) + bias, *scale)
        case graph.Add(scale=scale, second_scale=second):
            x = (x << 19) + rescale(other << 20, int(second.multiplier), int(second.exponent))
            x = rescale(x, int(scale.multiplier), int(scale.exponent))
        case graph.MaxPool():
            x = tiles(x).max((2, 4))
        case graph.AveragePool():
            x = tiles(x + zero).sum((2, 4))
            x = (x + 2 + (x >> 31) >> 2) - zero  # With ties away from zero
        case graph.Reshape():
            x = x.reshape(layer.output.shape)
        case _:
            raise NotImplementedError(layer.op)
    return jnp.clip(x, layer.limits[0] - zero, layer.limits[1] - zero)


def parameters_of(layer: graph.Layer) -> list[np.ndarray]:
    if not isinstance(layer, graph.Weighted):
        return []
    integers = layer.bias, layer.scale.multiplier, layer.scale.exponent
    return [layer.weights.astype(np.float32), *(np.asarray(each, np.int32) for each in integers)]


def stream(parameters: Any, frames: Array) -> Array:
    # An argument is fetched at each use, but what is computed ahead of a scan is kept in the
    # vector memory. So compute a copy.
    parameters = jax.tree.map(lambda each: jnp.maximum(each, each), parameters)

    def classify(_: None, frame: Array) -> tuple[None, Array]:
        [image], logits = NETWORK.inputs, LAYERS[-1].output
        values = {image: frame.astype(int) - image.zero_point}
        for layer, own in zip(LAYERS, parameters, strict=True):
            values[layer.output] = apply(layer, own, *(values[each] for each in layer.inputs))
        return None, values[logits][0] + logits.zero_point

    return lax.scan(classify, None, frames)[1]


PARAMETERS = [parameters_of(layer) for layer in LAYERS]
PARAMETER_BYTES = sum(each.nbytes for each in jax.tree.leaves(PARAMETERS))
FRAME_BYTES = 4 * NETWORK.inputs[0].size
"""The core holds each value in a word."""


def run(backend: str, count: int = 10) -> tuple[np.ndarray, Run]:
    """Checks a stream of ``count`` frames, and gives their classes and the run."""
    frames = np.resize(np.load(FASHION / "input.npy"), (count, *NETWORK.inputs[0].shape))
    reference = open_reference(MODEL, [NETWORK.sources[LAYERS[-1].output].key])
    if reference is None or reference.name != "tflite-micro":
        raise SystemExit('tflite-micro is missing. From a clone, run: pip install ".[check]"')
    on_core = systolite.jit(stream, backend=backend)
    logits = on_core(PARAMETERS, frames)
    np.testing.assert_array_equal(logits, [reference.step([frame])[0][0] for frame in frames])
    return logits.argmax(1), on_core.last_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("rtl", "model"), default="rtl")
    backend = parser.parse_args().backend
    classes, ran = run(backend)
    print(f"Classes {classes}, from tflite-micro's logits. {ran.cycles:,} cycles ({backend})")
    print(f"The parameters take {PARAMETER_BYTES:,} bytes, and each frame {FRAME_BYTES:,}.")
    if backend == "rtl":
        counts = ", ".join(f"{name} {count:,}" for name, count in ran.memory_bytes.items())
        print(f"Bytes across the memory port: {counts}")


if __name__ == "__main__":
    main()
