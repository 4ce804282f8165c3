"""The cores of the boards with DRAM, on the RTL behind LiteDRAM's controller, beside the estimator.

A model is a file with its samples beside it, as input.npy or test.npz. A name on the Hub is a
language model, of which the 256th token is counted.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import systolite
from decoders import CONTEXT, TEXTS, both_decodings, last_token
from systolite.language.text import Tokeniser
from systolite_hdl.board.boards import BOARDS, Board
from systolite_synth.ip.markdown import table

STREAMED = (2048, 1024)
"""The weights of a dense layer, each of which is used once."""


def streaming_share(board: Board) -> float:
    """Of the DRAM's peak, counting the weights alone, over a whole run."""
    weights = np.random.default_rng(0).integers(-128, 128, STREAMED, np.int8)
    product = systolite.matmul(weights[:, 0], weights, config=board.config)
    if not np.array_equal(product.value, weights[:, 0].astype(int) @ weights):
        sys.exit("error: a product is wrong.")
    return weights.size / product.cycles / board.config.peak_rate


def of_file(board: Board, path: Path) -> tuple[int, int]:
    if (single := path.with_name("input.npy")).exists():
        sample = [np.load(single)[:1]]
    else:
        sample = [x[:1] for x in np.load(path.with_name("test.npz")).values()]
    program = systolite.compile(path, config=board.config)
    counted, estimated = (systolite.run(program, sample, backend=b) for b in ("rtl", "model"))
    if not np.array_equal(counted.outputs[0], estimated.outputs[0]):
        sys.exit(f"error: the RTL and the model differ on {path}.")
    return counted.cycles[0], estimated.cycles[0]


def of_token(board: Board, name: str) -> tuple[int, int]:
    program = systolite.compile(name, config=board.config, context=CONTEXT)
    tokens = Tokeniser(program.language.vocabulary, name).tokens(" ".join(TEXTS))
    with both_decodings(program) as (model, rtl):
        _, counted, estimated = last_token(model, rtl, tokens)
    return counted, estimated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("board", choices=[name for name, b in BOARDS.items() if b.memory.dram])
    parser.add_argument("models", nargs="*")
    args, rows = parser.parse_args(), []
    board = BOARDS[args.board]
    print(f"The {board.name} streams weights at {streaming_share(board):.1%} of its DRAM's peak.")
    for model in args.models:
        is_file = Path(model).is_file()
        counted, estimated = of_file(board, Path(model)) if is_file else of_token(board, model)
        figures = f"{counted:,}", f"{1000 * counted / board.clock_hz:.1f}"
        name = Path(model).parent.name if is_file else model
        rows.append([name, *figures, f"{estimated / counted - 1:+.1%}"])
        print(*rows[-1], file=sys.stderr)
    print(table(f"Model | RTL cycles | ms at {board.clock_mhz:g} MHz | Estimator", rows))


if __name__ == "__main__":
    main()
