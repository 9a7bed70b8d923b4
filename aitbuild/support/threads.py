"""Spreading work that releases Python's lock over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from aitbuild.support.cores import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(available_cores()) as pool:
        return list(pool.map(function, items))


def in_order(tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """The tasks' results. Only a few are computed ahead of the one that is asked for, which bounds their memory."""
    cores = available_cores()
    with ThreadPoolExecutor(cores) as pool:
        running: deque[Future[Result]] = deque()
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > 2 * cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
