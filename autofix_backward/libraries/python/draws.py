"""Takes single items, or a few, out of a collection: in turn, at random or by rank."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from autofix_backward.facts.containers import Object, Seq, matters
from autofix_backward.facts.graph import Tensor, Unknown, plain
from autofix_backward.facts.values import NONE, Call, Stream, Value, is_none
from autofix_backward.interpreter import loops
from autofix_backward.interpreter.machine import Machine, Model
from autofix_backward.libraries.native import first_argument

_CYCLE = "cycle"
_LOADER = "loader"


def _sample(m: Machine, call: Call) -> Value:
    given = first_argument(m, call)
    given = given.content or given if isinstance(given, Object) else given
    if not isinstance(given, Seq):
        return plain(True)
    given.sampled = True
    return Seq("list", list(given.items), True)


def _choice(m: Machine, call: Call) -> Value:
    """Sooner or later, an item is drawn again."""
    given = _sample(m, call)
    items = given.items if isinstance(given, Seq) else []
    return items[0] if any(map(matters, items)) else m.unknown()


def _numpy_choice(m: Machine, call: Call) -> Value:
    given = call.get(0)
    if not (isinstance(given, Seq) and any(map(matters, given.items))):
        return plain(m.pass_start > 0)
    return _choice(m, call) if is_none(call.get(1, "size")) else _sample(m, call)


def _by_rank(m: Machine, call: Call) -> Value:
    return _sample(m, call.given(call.args[1:]))


def _on_heap(method: str) -> Model:
    def model(m: Machine, call: Call) -> Value:
        heap = call.get(0)
        if not isinstance(heap, Seq):
            return m.unknown()
        return m.call_method(heap, method, call.given(call.args[1:]))

    return model


def _iter(m: Machine, call: Call) -> Value:
    given = first_argument(m, call)
    if isinstance(given, Object) and given.cls and given.cls.find("__iter__"):
        return m.call_method(given, "__iter__", call.given([]))
    return Seq(given.kind, list(given.items), given.open) if isinstance(given, Seq) else given


def _cycled(m: Machine, stream: Stream, call: Call) -> Stream:
    """It keeps what the generator gives, which runs only when the first item is asked for."""
    first = cache(lambda: loops.first(m, stream, call.site))

    def drive(consume: Callable[[Value], object]) -> None:
        if matters(first()):
            loops.repeat(m, call.site, lambda _: consume(first()))
        else:
            stream.drive(consume)

    cycled = Stream(drive)
    cycled.is_given_graph = stream.is_given_graph
    return cycled


def _cycle(m: Machine, call: Call) -> Value:
    given = first_argument(m, call)
    if isinstance(given, Stream):
        return _cycled(m, given, call)
    if not isinstance(given, Seq):
        return given
    return Seq(_LOADER if given.kind == _LOADER else _CYCLE, list(given.items), True)


def _next(m: Machine, call: Call) -> Value:
    given = call.get(0) or NONE
    if isinstance(given, Object) and given.cls and given.cls.find("__next__"):
        return m.call_method(given, "__next__", call.given([]))
    is_loader = isinstance(given, Seq) and given.kind == _LOADER
    if is_loader or (isinstance(given, Stream) and given.is_given_graph):
        return loops.first(m, given, call.site)  # A generator starts anew each time.
    if isinstance(given, Unknown) and not given.node and given.parts:
        batch = m.unknown()
        batch.owner = given  # Such as a loader, which tells whether it shuffles.
        return batch
    if not (isinstance(given, Seq) and given.items):
        return m.unknown()
    item = given.items[0]
    if not (isinstance(item, Tensor) or matters(item)):
        return m.unknown()
    m.call_method(given, "popleft", call.given([]))
    if given.kind == _CYCLE:
        given.items.append(item)
    return item


FUNCTIONS: dict[str, Model] = {
    "iter": _iter,
    "next": _next,
    "heapq.heappop": _on_heap("popleft"),
    "heapq.heappush": _on_heap("append"),
    "heapq.nlargest": _by_rank,
    "heapq.nsmallest": _by_rank,
    "itertools.cycle": _cycle,
    "numpy.random.choice": _numpy_choice,
    "queue.Queue": lambda m, call: Seq("list", []),
    "random.choice": _choice,
    "random.choices": _sample,
    "random.sample": _sample,
}
