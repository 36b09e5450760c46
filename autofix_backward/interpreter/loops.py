"""Runs a loop for as few passes as show all that it can do."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence, Set

from autofix_backward.facts.containers import Dict, Object, Seq, identity, matters
from autofix_backward.facts.executions import Execution, Syntax
from autofix_backward.facts.graph import COMPUTED, Backward, Tensor, Unknown
from autofix_backward.facts.values import (
    Call,
    Const,
    Count,
    RangeObject,
    Stream,
    Value,
    Zip,
    integer_of,
)
from autofix_backward.interpreter import access, repetition
from autofix_backward.interpreter.choices import Key
from autofix_backward.interpreter.machine import Machine

_SHORT = 4  # A loop of up to this many passes runs exactly.
_MOST_PASSES = 5
_MOST_ITEMS = 200
BACKWARD_SKIPPED = "a backward was skipped"
SIDE_AHEAD = "counters have kept a branch from one of its sides so far"
_EMPTY_SIGNATURE: Set[Hashable] = frozenset()

Body = Callable[[Value], bool]  # Runs one pass on an item, and tells whether to go on.


class _Stop(Exception):
    """Unwinds a generator whose consumer has left its loop, which is the argument."""


class Loop:
    def __init__(self, m: Machine, syntax: Syntax) -> None:
        self._m = m
        self._syntax = syntax
        self._start = m.tick()
        self.count = 0
        self.length: int | None = None  # Where it is known, or a test on the counter has fixed it.
        self.at_least = 2 if m.grad_enabled else 1
        self.first = 0
        self.start: Value | None = None
        self.stop: Value | None = None
        self._pass_signatures: list[Set[Hashable]] = []
        self._is_side_ahead = False
        self._backwards: dict[Hashable, int] = {}  # In how many passes each call ran.
        self._known: frozenset[Hashable] | None = None  # Those calls, from an earlier time.
        self._settings: set[Hashable] = set()  # Those that a pass has begun with.
        self._inner: set[Hashable] = set()  # Those that an inner loop has shown in full.

    @property
    def is_exact(self) -> bool:
        return self.length is not None and self.stop is None

    def shrunk(self, other: Value) -> int | None:
        """What a counter is to be compared with, if `other` is the loop's start or end."""
        if isinstance(self.start, Unknown) and identity(other) == identity(self.start):
            return self.first
        stop = self.stop
        if isinstance(stop, Unknown) and isinstance(other, Unknown):
            same = (other.term or other) == (stop.term or stop)
            # `i == n - 1` is about the last pass, even if `n` is another name for the length.
            distance = other.shift - stop.shift if same else -1 if other.shift == -1 else None
        elif type(stop) is type(other) and None not in (ends := (*map(integer_of, (other, stop)),)):
            distance = (ends[0] or 0) - (ends[1] or 0)
        else:
            distance = -1 if isinstance(other, Unknown) and other.shift == -1 else None
        if distance is None or abs(distance) > 1:
            return None
        if self.length is None:
            # Batches come round again, so that a period ends before the last one.
            is_batches = self.start is None and trains(self._m, self._syntax)
            length = stop.value if isinstance(stop, Count) and not is_batches else _SHORT
            self.length = max(length, self.count + 1)
        return self.first + self.length + distance

    def reach(self, indexed: Sequence[Value]) -> None:
        """`for i in range(n): states[i] = ...` must get to every entry that matters."""
        if len(indexed) > self.at_least and any(map(matters, indexed)):
            self.at_least = len(_first_items(indexed))

    def run(self, item: Callable[[int], Value | None], body: Body) -> None:
        m = self._m
        repeat, counts = None, []
        for key in self._keys():
            done = m.choices.passes.setdefault(key, [])
            if (earlier := m.choices.scenario.passes.get(key)) is not None:
                repeat = earlier[len(done)] if len(done) < len(earlier) else None
            counts.append((done, len(done)))
            done.append(0)
        place = self._syntax, m.frame.call
        self._known = m.settled.get(place)
        try:
            while self._goes_on(repeat) and self.run_pass(item, body):
                pass
        finally:  # A run that is given up in this loop is repeated that far.
            for done, position in counts:
                done[position] = self.count
        if self._known or (self._backwards and min(self._backwards.values()) > 1):
            m.settled[place] = self._known or frozenset(self._backwards)
            m.marks.append(m.settled[place])
        elif self.length is None and not self._backwards:
            self.length = self.count  # `for t in reversed(range(n)): if t == n - 1: ...`
            self.stop = self.stop or Count(self.count)

    def _keys(self) -> Iterator[Key]:
        """Its own, and a closer one for the line that calls it, which a repair may have changed.

        A helper such as a progress bar has one loop for callers that need different counts.
        """
        m = self._m
        yield (key := m.key(self._syntax))
        if caller := next((x for x in m.execution.outwards() if x.frame is not m.frame), None):
            line = caller.syntax.lineno
            yield "".join(caller.source.lines[line - 1 : line]).strip(), " ".join(key)

    def _goes_on(self, repeat: int | None) -> bool:
        count, backwards = self.count, self._backwards
        if self.length is not None:
            if count < self.length and self._only_trains_again(repeat):
                self.stop = Count(count)
                return False
            return count < self.length
        if repeat is not None:
            return count < repeat
        if backwards and count < _MOST_PASSES and self._m.settings not in self._settings:
            return True  # The last pass has switched gradients off, or frozen weights.
        if self._known and self._known == backwards.keys() and self.at_least <= 2:
            return False  # After its first execution, one step shows what carries over to it.
        if count < max(self.at_least, 2 if backwards else 1):
            return True
        skips = BACKWARD_SKIPPED in self._pass_signatures[-1]
        if backwards and count < 3 and self._is_side_ahead:
            return True
        if not backwards:
            return count < 3 and skips
        if min(backwards.values()) < 2:
            return count < (3 if backwards.keys() <= self._inner else _MOST_PASSES)
        if count >= _SHORT or (backwards.keys() <= self._inner and not (skips and count < 3)):
            return False
        return (skips and count < 3) or self._pass_signatures[-1] != self._pass_signatures[-2]

    def _only_trains_again(self, repeat: int | None) -> bool:
        """Sweeps over seeds, folds and rates multiply. Once that tells, each runs in full once."""
        if not (self._known and self._known <= self._backwards.keys() <= self._inner):
            return False
        if repeat is not None:
            return self.count >= repeat
        return self._m.trace.cost > self._m.whole_budget // 8

    def run_pass(self, item: Callable[[int], Value | None], body: Body) -> bool:
        m = self._m
        parent, outer_start, first_mark = m.execution, m.pass_start, len(m.marks)
        execution = m.execution = Execution(self._syntax, m.frame, parent, m.tick())
        execution.is_pass = True
        m.trace.executions.append(execution)
        m.pass_start = execution.start
        self._settings.add(m.settings)
        was_long = m.in_long_loop
        m.in_long_loop = was_long or not self.is_exact
        try:
            value = item(self.count)
            if self.count and value is not None and repetition.is_part_of_model(value):
                return repetition.free_of_charge(m, lambda: body(value), begun=1)
            return value is not None and body(value)
        finally:
            execution.end = m.tick()
            m.execution, m.pass_start, m.in_long_loop = parent, outer_start, was_long
            self.count += 1
            if len(m.marks) > first_mark:
                self._note_pass(set(m.marks[first_mark:]), execution.start)
            else:
                self._pass_signatures.append(_EMPTY_SIGNATURE)

    def _note_pass(self, marks: set[Hashable], pass_start: int) -> None:
        """A number among the marks is the time of an older node that the pass has used, and a set
        holds the backward calls of an inner loop that has settled.
        """
        sites = {mark.site for mark in marks if isinstance(mark, Backward)}
        signature: set[Hashable] = {*sites}
        for mark in marks:
            if not isinstance(mark, (int, Backward)):
                signature.add(mark)
            elif isinstance(mark, int) and mark < self._start:
                self._known = None  # It has been given a graph this time.
            elif isinstance(mark, int) and mark < pass_start:
                signature.add("it uses a graph of an earlier pass")
        self._is_side_ahead = SIDE_AHEAD in signature
        self._pass_signatures.append(signature - {SIDE_AHEAD})
        if sites:
            for site in sites:
                self._backwards[site] = self._backwards.get(site, 0) + 1
            self._inner.update(*(mark for mark in marks if isinstance(mark, frozenset)))
            if self.count > 1 and isinstance(self._syntax, (ast.For, ast.While)):
                self._m.trace.has_training_loop = True


def _first_items(items: Sequence[Value]) -> Sequence[Value]:
    """A walk that resets or freezes a model must get to all of it."""
    is_model = len(items) > _MOST_ITEMS and repetition.is_part_of_model(items[-1])
    return items[: len(items) if is_model else _MOST_ITEMS]


def repeat(m: Machine, site: Syntax, body: Callable[[Count], object]) -> None:
    """A loop that a library runs."""
    loop = Loop(m, site)
    loop.run(lambda index: Count(index, loop), lambda _: bool([body(Count(loop.count, loop))]))


def iterate(m: Machine, iterable: Value, syntax: Syntax, body: Body) -> bool:
    """Runs `body` on the items, and tells whether those were all the items of a real run."""
    loop = Loop(m, syntax)
    iterable = _opened(m, iterable, syntax)
    counted = isinstance(iterable, Zip) and iterable.counts_from is not None
    if isinstance(iterable, Zip) and counted and isinstance(iterable.sources[0], Stream):
        first = iterable.counts_from or 0
        _drive(m, loop, iterable.sources[0], lambda item: body(_pair(loop, first, item)))
    elif isinstance(iterable, Stream):
        return _drive(m, loop, iterable, body)
    else:
        loop.run(_supplier(m, loop, iterable, syntax), body)
    return loop.is_exact


def _pair(loop: Loop, first: int, item: Value) -> Seq:
    number = first + loop.count
    return Seq("tuple", [Const(number) if loop.is_exact else Count(number, loop), item])


def _drive(m: Machine, loop: Loop, stream: Stream, body: Body) -> bool:
    frame, scope, execution = m.frame, m.scope, m.execution

    def consume(item: Value) -> None:
        producer = m.frame, m.scope, m.execution
        m.frame, m.scope, m.execution = frame, scope, execution
        try:
            if not loop.run_pass(lambda _: item, body):
                raise _Stop(loop)
        finally:
            m.frame, m.scope, m.execution = producer

    try:
        return stream.drive(consume) is True
    except _Stop as raised:
        if raised.args[0] is not loop:
            raise
        return False


def _has(value: Value, method: str) -> bool:
    return isinstance(value, Object) and bool(value.cls and value.cls.find(method))


def _opened(m: Machine, iterable: Value, site: Syntax) -> Value:
    if isinstance(iterable, Object):
        if _has(iterable, "__iter__"):
            inner = m.call_method(iterable, "__iter__", Call(site, []))
            is_opaque = isinstance(inner, Object) and not _has(inner, "__next__")
            return m.unknown() if is_opaque else inner
        iterable = iterable.content or iterable
    if isinstance(iterable, Dict):
        return Seq("list", list(iterable.keys.values()), iterable.open)
    if isinstance(iterable, Zip):
        return Zip([_opened(m, source, site) for source in iterable.sources], iterable.counts_from)
    return iterable


def _supplier(m: Machine, loop: Loop, source: Value, site: Syntax) -> Callable[[int], Value | None]:
    """Sets the loop's length from what it iterates over, and returns the item for each pass."""
    if isinstance(source, RangeObject):
        return _numbers(loop, source)
    if isinstance(source, Stream) and not trains(m, site):
        source = items_of(m, source, site)
    if isinstance(source, Seq):
        return _elements(m, loop, source)
    if isinstance(source, Zip):
        parts = [_supplier(m, loop, each, site) for each in source.sources]
        if source.counts_from is not None:
            loop.first = 0
            first = source.counts_from
            return lambda index: _pair(loop, first, parts[0](index) or m.unknown())
        return lambda index: Seq("tuple", [part(index) or m.unknown() for part in parts])
    if _has(source, "__next__"):
        return lambda _: m.call_method(source, "__next__", Call(site, []))
    if _has(source, "__getitem__"):
        return lambda index: m.call_method(source, "__getitem__", Call(site, [Count(index, loop)]))
    if source in m.trace.missing:
        m.other_error(site)
    if isinstance(source, Tensor):
        loop.stop = loop.stop or m.library.function(m, "len", Call(site, [source]))
    elif isinstance(source, Const) and source.value is None:
        m.other_error(site)

    def element(index: int) -> Value:
        if type(source) is Tensor:
            return m.library.operate(m, "row", [source, Count(index)], site)
        value = access.share(source) if isinstance(source, Unknown) else m.unknown()
        value.varies, value.ordinal = True, index
        if not value.is_plain:
            value.origin = COMPUTED
        return value

    return element


def trains(m: Machine, loop: Syntax) -> bool:
    """Then a generator that it zips, or a `map`, cannot be run ahead of it."""
    return isinstance(loop, ast.For) and m.outline.differentiates(m.frame.module.source, loop.body)


def _limit(loop: Loop, length: int) -> None:
    loop.length = length if loop.length is None else min(loop.length, length)
    loop.stop = None


def _numbers(loop: Loop, numbers: RangeObject) -> Callable[[int], Value]:
    start, stop, step = integer_of(numbers.start), integer_of(numbers.stop), numbers.step
    if type(numbers.start) is Const and type(numbers.stop) is Const and step:
        exact = range(start or 0, stop or 0, step)
        if len(exact[: _SHORT + 1]) <= _SHORT:
            _limit(loop, len(exact))
            return lambda index: Const(exact[index])
    if loop.length is None:
        loop.start, loop.stop, loop.first = numbers.start, numbers.stop, start or 0
        if isinstance(numbers.stop, Count) and step == 1:
            loop.at_least = max(2, min(numbers.stop.value - loop.first, _SHORT))
    direction = -1 if step < 0 else 1
    return lambda index: Count((start or 0) + index * direction, loop)


def _elements(m: Machine, loop: Loop, source: Seq) -> Callable[[int], Value | None]:
    items = _first_items(source.items)
    long_and_constant = len(items) > 2 * _SHORT and all(type(each) is Const for each in items)
    if any(map(matters, items)) or not (source.open or long_and_constant):
        _limit(loop, len(items))
        if source.open:
            loop.stop = Count(len(items))
    elif loop.length is None:
        loop.stop = Count(len(items))
    return lambda index: items[index % len(items)] if items else m.unknown()


def items_of(m: Machine, iterable: Value, site: Syntax) -> Seq:
    """The items, at once."""
    if isinstance(iterable, Seq):
        return iterable
    opened = _opened(m, iterable, site)
    if isinstance(opened, Seq):
        return opened
    result, events = Seq("list", []), len(m.trace.events)

    def keep(item: Value) -> bool:
        m.collect(result, item, site, len(m.trace.events) > events)
        return True

    result.open = not iterate(m, opened, site, keep)
    return result


def first(m: Machine, iterable: Value, site: Syntax) -> Value:
    found: list[Value] = []

    def take(item: Value) -> bool:
        found.append(item)
        return False

    iterate(m, iterable, site, take)
    return found[0] if found else m.unknown()


def unpack(m: Machine, value: Value, count: int, star: int | None, site: ast.expr) -> list[Value]:
    """The values for `count` targets, of which the one at `star` takes a list."""
    if type(value) is Seq and star is None and len(value.items) == count:
        return value.items.copy()
    if isinstance(value, Unknown):
        return [access.part(m, value, position, None) for position in range(count)]
    if isinstance(value, Tensor):
        return [m.library.operate(m, "row", [value, Const(i)], site) for i in range(count)]
    listed = items_of(m, value, site)
    items = list(listed.items)
    if star is not None and len(items) >= count - 1:
        end = len(items) - (count - star - 1)
        return [*items[:star], Seq("list", items[star:end], listed.open), *items[end:]]
    return items[:count] + [m.unknown() for _ in range(count - len(items))]
