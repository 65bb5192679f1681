"""Work on several cores. Decoding, compressing and NumPy release the GIL, so threads do."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
MAX_THREADS = 4
"""Each holds an episode in memory, and more would mostly wait for the GIL."""


def usable_cores() -> int:
    """The cores that this process may run on, or OMP_NUM_THREADS where that asks for fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


def threaded(
    function: Callable[[A], B], items: Iterable[A], threads: int | None = None, backlog: int | None = None
) -> Iterator[B]:
    """`map` on other threads. The caller's takes the `items`, at most `backlog` ahead of the results."""
    threads = threads or min(usable_cores(), MAX_THREADS)
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while len(pending) > (backlog or threads) or (pending and pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
