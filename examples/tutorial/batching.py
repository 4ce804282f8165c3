"""A dense layer of 256 × 256 weights on the 16x16 RTL, as the batch grows."""

import numpy as np

import systolite


def main() -> None:
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (256, 256))
    print("Batch  Latency  Cycles a sample  Utilisation")
    for batch in (1, 4, 16, 64, 256):
        product = systolite.matmul(
            random.integers(-128, 128, (batch, 256)), weights, config="16x16"
        )
        used = product.macs / product.cycles / (16 * 16)
        print(f"{batch:5}{product.cycles:9,}{product.cycles / batch:17,.0f}{used:13.0%}")


if __name__ == "__main__":
    main()
