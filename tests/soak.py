"""Thousands of random networks and programs. Any mismatch names the case that shows it again."""

import argparse
import functools
import os
import secrets
import sys
import traceback
from collections import Counter

import loky

from support import onnx_networks
from support.configs import COMPACT, CRAMPED, SQUARE, TALL, TINY
from support.rtl import trials
from systolite.compiler.image import OutOfMemory

CONFIGS = (TINY, TALL, SQUARE, COMPACT)
KINDS = {
    "programs": (1_000, trials.program, CONFIGS),
    "rtl": (1_000, functools.partial(trials.network, rtl=True), CONFIGS),
    "bundles": (200, trials.bundles, (CRAMPED,)),
    "model": (10_000, functools.partial(trials.network, rtl=False), CONFIGS),
    "varied-rtl": (500, functools.partial(trials.varied, rtl=True), CONFIGS),
    "varied-model": (5_000, functools.partial(trials.varied, rtl=False), CONFIGS),
    "onnx-rtl": (200, functools.partial(onnx_networks.trial, backend="rtl"), CONFIGS),
    "onnx-model": (2_000, onnx_networks.trial, CONFIGS),
}


def attempt(kind, seed):
    _, trial, configs = KINDS[kind]
    config = configs[seed // 2 % len(configs)]
    try:
        return trial(config, seed)
    except Exception as error:
        if config is COMPACT and isinstance(error, OutOfMemory):  # A 16-bit table fills it.
            return Counter({"too large for the compact core": 1})
        again = f"--only {kind} --seed {seed} --count 1"
        print(f"MISMATCH on {config}: {again}\n{traceback.format_exc(-1)}", flush=True)
        return Counter(mismatches=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--only", choices=KINDS)
    parser.add_argument("--count", type=int, help="cases of each kind, in place of the usual")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ["SYSTOLITE_SIMULATOR"] = "verilator"  # CXXRTL has no random power-up state.
    print(f"The seed is {options.seed}.", flush=True)
    total, pool = Counter(mismatches=0), loky.get_reusable_executor(options.jobs)
    for kind in [options.only] if options.only else KINDS:
        seeds = range(options.seed, options.seed + (options.count or KINDS[kind][0]))
        for tally in pool.map(functools.partial(attempt, kind), seeds, chunksize=10):
            total.update(tally)
        print(", ".join(f"{count:,} {what}" for what, count in total.items()), flush=True)
    return bool(total["mismatches"])


if __name__ == "__main__":
    sys.exit(main())
