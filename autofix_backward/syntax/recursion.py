"""The interpreter recurses as deeply as the code nests."""

import sys
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_RECURSION_LIMIT = 30_000  # The parser limits the nesting.


def _in_large_frame(work: Callable[[], _T]) -> _T:
    return work()


# CPython keeps frames in blocks of 16 KB, and maps and unmaps one whenever a call crosses a block's
# end, which took a tenth of the time. A frame of 1 MB gets a block of 2 MB, with room for the rest.
_in_large_frame.__code__ = _in_large_frame.__code__.replace(co_stacksize=1 << 17)


def on_deep_stack(work: Callable[[], _T]) -> _T:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        return _in_large_frame(work)
    finally:
        sys.setrecursionlimit(limit)
