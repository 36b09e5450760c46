"""Decides which steps are watched.

Each step earns time for watching: a share of its own and a fixed sum, but less for each node than
anomaly mode would take. Steps go unwatched while that is spent, unless they are of a new kind.
"""

from __future__ import annotations

import time

_SHARE, _SECONDS_PER_BACKWARD, _SECONDS_PER_NODE = 0.03, 0.001, 60e-6
_HEAD_START, _MOST_SAVED = 0.05, 0.1
_FIRST_CALLS, _FIRST_SIZES = 4, 16
SECONDS_PER_EVENT = 2e-6  # Of the tracer, which is too quick to time.

seconds = getattr(time, "thread_time", time.perf_counter)


class Budget:
    def __init__(self, counts_nodes: bool) -> None:
        self.credit = 0.0
        self._counts_nodes = counts_nodes
        self._paid_until = seconds()
        self._sizes: dict[object, list[int]] = {}  # Of the first steps that ended at each place.

    def is_early(self, site: object) -> bool:
        return len(self._sizes.get(site, ())) < _FIRST_CALLS

    def settle(self, site: object, size: int) -> bool:
        """For a step of so many nodes that has ended there. Whether the next can be watched."""
        now = seconds()
        earned = _SHARE * (now - self._paid_until) + _SECONDS_PER_BACKWARD
        if self._counts_nodes:
            earned = min(earned, _SECONDS_PER_NODE * size)
        self.credit, self._paid_until = min(self.credit + earned, _MOST_SAVED), now
        sizes = self._sizes.setdefault(site, [])
        if self.is_early(site) or (len(sizes) < _FIRST_SIZES and size not in sizes):
            sizes.append(size)
            self.credit = max(self.credit, _HEAD_START)
        return self.credit > 0
