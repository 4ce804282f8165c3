"""Plants faults in the gateware, one at a time, and runs the changed block's testbenches.

A fault is drawn from ``support.rtl.mutants``. Its testbenches are those of the blocks in its file,
or for a file of helpers those of the smallest blocks that use its line. It does not count if it
leaves their gateware as it was, if Amaranth refuses it, or if ``harmless_faults.toml`` says why it
cannot change behaviour. One that is not caught within the time cap is missed.
"""

import argparse
import hashlib
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import loky

from support.rtl.mutants import PACKAGE, mutants
from systolite_hdl.emit import hierarchy
from systolite_sim.testbenches import runner

HARMLESS = Path(__file__).with_name("harmless_faults.toml")
MOST_USERS = 3
"""The blocks that are tried for a fault in a helper."""
LEAST_SHARE = 0.95


class Testbench(NamedTuple):
    size: int
    block: str
    variant: str
    digest: str
    file: str
    lines: set[tuple[str, int]]
    """Those of the source that make its gateware."""


def elaborated(block, variant):
    text = hierarchy.convert(runner.design(block, variant), block)
    return len(text), hashlib.sha256(text.encode()).hexdigest()


def survey(block, variant):
    lines, root = set(), f"{PACKAGE}{os.sep}"

    def trace(frame, event, argument):
        if (file := frame.f_code.co_filename).startswith(root):
            lines.add((file.removeprefix(root), frame.f_lineno))
            return trace

    sys.settrace(trace)
    size, digest = elaborated(block, variant)
    sys.settrace(None)
    file = inspect.getfile(runner.module_of(block).DESIGN).removeprefix(root)
    return Testbench(size, block, variant, digest, file, lines)


def testbenches_for(mutant, testbenches):
    users = sorted(each for each in testbenches if (mutant.file, mutant.place[0]) in each.lines)
    smallest = list(dict.fromkeys(each.block for each in users))[:MOST_USERS]
    own = [each for each in users if each.file == mutant.file]
    return own or [each for each in users if each.block in smallest]


def verdict_on(folder, cases):
    """Runs in a process of its own, which imports the gateware that has the fault."""
    verdict = "unchanged"
    for block, variant, digest in cases:
        try:
            if elaborated(block, variant)[1] == digest:
                continue
        except Exception:
            return "refused"
        if runner.run(block, variant, folder=Path(folder), seed=1).failures:
            return "caught"
        verdict = "missed"
    return verdict


def attempt(mutant, testbenches, cap):
    with tempfile.TemporaryDirectory() as folder:
        mutant.plant(shutil.copytree(PACKAGE, Path(folder) / PACKAGE.name))
        cases = [(each.block, each.variant, each.digest) for each in testbenches]
        with subprocess.Popen(
            [sys.executable, __file__, "--judge", json.dumps([folder, cases])],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([folder, *sys.path]), "TMPDIR": folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            text=True,
        ) as process:
            try:
                return process.communicate(timeout=cap)[0].split()[-1]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                return "missed"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=120, help="faults that change behaviour")
    parser.add_argument("--cap", type=int, default=180, help="seconds for each fault")
    parser.add_argument("--only", nargs="+", default=[""], help="text that a fault's name holds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--judge", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.judge:
        return print(verdict_on(*json.loads(options.judge)))

    cases = [(block, variant) for block in runner.BLOCKS for variant in runner.variants(block)]
    with loky.ProcessPoolExecutor(options.jobs) as pool:
        testbenches = list(pool.map(survey, *zip(*cases, strict=True)))
    every = {m: testbenches_for(m, testbenches) for m in mutants()}
    drawn = [m for m in every if every[m] and any(text in str(m) for text in options.only)]
    # Hashing each name keeps a seed's faults the same when other lines change.
    drawn.sort(key=lambda mutant: hashlib.sha256(f"{options.seed} {mutant}".encode()).digest())
    print(f"Seed {options.seed}. A testbench holds {len(drawn):,} of {len(every):,} faults.")
    harmless, tally = tomllib.loads(HARMLESS.read_text(encoding="utf-8")), Counter()

    def report(mutant):
        began, verdict = time.monotonic(), attempt(mutant, every[mutant], options.cap)
        if verdict == "missed" and f"{mutant.before} -> {mutant.after}" in harmless.get(
            mutant.file, ()
        ):
            verdict = "harmless"
        seconds = time.monotonic() - began
        print(f"{verdict:9} {seconds:3.0f} s  line {mutant.place[0]:3} of {mutant}", flush=True)
        return verdict

    with ThreadPoolExecutor(options.jobs) as threads:
        while drawn and (wanted := options.count - tally["caught"] - tally["missed"]):
            tally.update(threads.map(report, drawn[:wanted]))
            del drawn[:wanted]
    share = tally["caught"] / max(tally["caught"] + tally["missed"], 1)
    print(f"{', '.join(f'{n} {verdict}' for verdict, n in tally.items())}: {share:.1%} are caught.")
    return share < LEAST_SHARE


if __name__ == "__main__":
    sys.exit(main())
