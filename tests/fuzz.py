"""Gives damaged input to the readers of programs, of models and of a board's replies.

A case passes if it is refused with a ``SystoliteError``, or gives a result. Any other exception, a
crash, a lack of memory or a hang is a finding, and names the arguments that show it again.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads would count against a worker's limits.

import argparse
import faulthandler
import logging
import math
import multiprocessing
import random
import resource
import secrets
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from support.fuzzing import models, programs, replies
from systolite import SystoliteError

KINDS = {"programs": programs.trial, "models": models.trial, "link": replies.trial}
MOST_BYTES = 6 << 30
"""Of a worker's address space. A program may rightly ask for 1 GiB, and a few copies of it."""
MOST_SECONDS = 10
"""Of the processor's time, for one case. On the clock it has 20 times as long."""
OUTCOMES = ("ran", "refused", "findings")
PROCESSES = multiprocessing.get_context("fork")


def report(kind, seed, detail):
    print(f"FINDING: --only {kind} --seed {seed} --count 1\n{detail}", flush=True)


def ran_out_of_memory(error):
    """A refusal may stand for that. With no cap, the machine's memory would have filled first."""
    return bool(error) and (isinstance(error, MemoryError) or ran_out_of_memory(error.__context__))


def attempt(kind, seed, folder):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    signal.alarm(20 * MOST_SECONDS)
    try:
        KINDS[kind](random.Random(seed), folder)
    except Exception as error:
        if isinstance(error, SystoliteError) and not ran_out_of_memory(error):
            return "refused"
        report(kind, seed, traceback.format_exc(-4))
        return "findings"
    return "ran"


def work(kind, seeds, seconds, folder, tally):
    """A case that takes too long ends the worker, which first prints where it was."""
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.enable(sys.stdout)
    for number in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(number, sys.stdout, chain=True)
    for seed in seeds:
        tally[OUTCOMES.index(attempt(kind, seed, folder))] += 1
        if time.process_time() > seconds:
            return


def workers_seconds():
    times = os.times()
    return times.children_user + times.children_system


def fuzz(kind, seeds, seconds, folder):
    """Counts each outcome. When a worker dies, another goes on from the next case."""
    tally, end = PROCESSES.RawArray("q", len(OUTCOMES)), workers_seconds() + seconds
    while (left := seeds[sum(tally) :]) and (remaining := end - workers_seconds()) > 0:
        worker = PROCESSES.Process(target=work, args=(kind, left, remaining, folder, tally))
        worker.start()
        try:
            worker.join()
        except KeyboardInterrupt:  # It ends this kind, whose counts are still shown.
            worker.kill()
            break
        if not worker.exitcode:
            break
        is_late = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
        cause = "It hangs." if is_late else f"It crashes, with the exit code {worker.exitcode}."
        report(kind, seeds[sum(tally)], f"{cause} The stack is above.\n")
        tally[OUTCOMES.index("findings")] += 1
    return dict(zip(OUTCOMES, tally, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--only", choices=KINDS)
    parser.add_argument("--minutes", type=float, default=10, help="of the processor, for each kind")
    parser.add_argument("--count", type=int, help="cases of each kind, in place of the minutes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(f"The seed is {options.seed}.", flush=True)
    seeds = range(options.seed, options.seed + (options.count or 10**12))
    seconds, findings = math.inf if options.count else 60 * options.minutes, 0
    for kind in [options.only] if options.only else KINDS:
        with tempfile.TemporaryDirectory() as folder:
            counts = fuzz(kind, seeds, seconds, Path(folder))
        listed = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        print(f"{kind}: {sum(counts.values()):,} cases: {listed}", flush=True)
        findings += counts["findings"]
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
