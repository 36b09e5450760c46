"""Runs one task over many files, in this process or in several."""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

T = TypeVar("T")


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def relaxed_collector() -> Iterator[None]:
    """Syntax trees have no cycles, yet by default the collector walks them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_500_000, 1000, 10)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def run_all(
    task: Callable[[Path], T], paths: Sequence[Path], jobs: int
) -> Iterator[tuple[Path, T | None]]:
    """Yields each path with its result, in any order. None means that its process died."""
    if min(jobs, len(paths)) <= 1:
        return ((path, task(path)) for path in paths)
    return _in_processes(task, paths, min(jobs, len(paths)))


def _in_processes(
    task: Callable[[Path], T], paths: Sequence[Path], jobs: int
) -> Iterator[tuple[Path, T | None]]:
    """Unlike the standard pools, this knows which file killed a worker, and goes on."""
    import multiprocessing
    from collections import deque
    from multiprocessing.connection import wait

    # Neighbours import the same modules, so each worker starts on a stretch of its own.
    size = len(paths)
    queues = [deque(paths[size * n // jobs : size * (n + 1) // jobs]) for n in range(jobs)]
    busy: dict[Connection, tuple[Path, deque[Path]]] = {}
    processes = []

    def assign(queue: deque[Path], connection: Connection | None) -> None:
        longest = max(queues, key=len)
        if not longest:
            return
        path = queue.popleft() if queue else longest.pop()
        if connection is None:
            connection, theirs = multiprocessing.Pipe()
            process = multiprocessing.Process(target=_serve, args=(task, theirs), daemon=True)
            process.start()
            processes.append((process, connection))
            theirs.close()
        connection.send(path)
        busy[connection] = (path, queue)

    try:
        for queue in queues:
            assign(queue, None)
        while busy:
            ready = wait(list(busy))
            for connection in [connection for connection in busy if connection in ready]:
                path, queue = busy.pop(connection)
                try:
                    result = connection.recv()
                except (EOFError, OSError):
                    result = None
                assign(queue, None if result is None else connection)
                yield path, result
    finally:
        for process, connection in processes:
            process.kill()
            process.join()
            connection.close()


def _serve(task: Callable[[Path], object], connection: Connection) -> None:
    import multiprocessing
    from multiprocessing.connection import wait

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    parent = multiprocessing.parent_process()
    assert parent is not None
    with relaxed_collector():
        while parent.sentinel not in wait([connection, parent.sentinel]):
            connection.send(task(connection.recv()))
