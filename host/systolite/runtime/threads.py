"""Shares jobs out among threads. A compiled simulator lets go of Python's lock while it runs."""

import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

Tool = TypeVar("Tool")
Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


class Crew:
    def __init__(self, size: int) -> None:
        self.size = size
        self._stopped = threading.Event()

    def check(self) -> None:
        """A long job calls this now and then, so that an error or Ctrl-C ends it too."""
        if self._stopped.is_set():
            raise CancelledError

    def map(
        self, work: Callable[[Tool, Job], Outcome], tools: Sequence[Tool], jobs: Iterable[Job]
    ) -> list[Outcome]:
        """Does each job with a tool that no other thread has, and gives the outcomes in order."""
        if self.size == 1:
            return [work(tools[0], job) for job in jobs]
        free: queue.SimpleQueue[Tool] = queue.SimpleQueue()
        for tool in tools:
            free.put(tool)

        def do(job: Job) -> Outcome:
            tool = free.get()
            try:
                return work(tool, job)
            finally:
                free.put(tool)

        with ThreadPoolExecutor(self.size) as pool:
            try:
                return list(pool.map(do, jobs))
            finally:
                self._stopped.set()
