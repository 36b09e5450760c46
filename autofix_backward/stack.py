"""Gives the interpreter the call stack that it needs: it recurses as deeply as the code nests."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_RECURSION_LIMIT = 30_000  # The parser limits the nesting.


def _in_large_block(work: Callable[[], T]) -> T:
    return work()


# CPython keeps frames in blocks of 16 KB, and maps and unmaps one each time that a call crosses a
# block's end. A frame of 1 MB gets a block of 2 MB, which leaves room for all that it calls.
_in_large_block.__code__ = _in_large_block.__code__.replace(co_stacksize=1 << 17)


def on_deep_stack(work: Callable[[], T]) -> T:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        return _in_large_block(work)
    finally:
        sys.setrecursionlimit(limit)
