"""Decides which calls to record, and which to skip."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable

from autofix_backward.facts.values import Call, Value
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.summaries import waivers
from autofix_backward.libraries.summaries.arguments import Arguments
from autofix_backward.libraries.summaries.summary import Start, Summary, work
from autofix_backward.syntax.calls import last_name

_LEAST_WORK = 8  # Statements and operations. A smaller call is quicker to run than to skip.
_MOST_FAILURES = 2  # Calls at one site that cannot be summarised.
_MOST_UNUSED = 4  # Summaries in a row, for one site and callee.


class Summaries:
    """Of one run. Each site is run in full at least once with each shape of its arguments."""

    def __init__(self) -> None:
        self.excluded: set[ast.Call] = set()
        self._failures: Counter[ast.Call] = Counter()
        self._unused: dict[tuple[ast.Call, Value], int] = {}
        self._summaries: dict[Hashable, list[Summary]] = {}

    waive = staticmethod(waivers.waive)

    def call(self, m: Machine, site: ast.Call, target: Value, call: Call) -> Value:
        place = site, target
        if place not in self._unused:
            self._unused[place] = 0
            if m.outline.leads_to_backward(last_name(site.func)):
                self.excluded.add(site)
            # The summary of an outer call will most likely stand for this one too.
            if m.reads is not None or site in self.excluded:
                return m.call_at(site, target, call)
        given = Arguments(target, call)
        key = site, given.shape, m.grad_enabled
        known = self._summaries.pop(key, [])
        # A test on changing data is false and true in turn, so such a call has two summaries.
        if known and (known[1:] or not known[0].tests_changing_data):
            if known[0].fits(m):
                self._unused[place] = self._failures[site] = 0
                self._summaries[key] = [*known[1:], known[0]]
                return known[0].repeat(m, site, given)
            known = []
        if self._unused[place] >= _MOST_UNUSED:
            return m.call_at(site, target, call)
        self._unused[place] += 1
        outer, start = m.reads, Start(m)
        reads = m.reads = {}
        try:
            result = m.call_at(site, target, call)
        finally:
            m.reads = outer
            if outer is not None:
                outer.update(reads)
        is_large = work(m.trace) - start.work >= _LEAST_WORK
        if is_large and (summary := Summary.of(m, start, given, reads, result)):
            self._summaries[key] = [*known, summary]
        else:
            self._failures[site] += 1
            if self._failures[site] >= _MOST_FAILURES:
                self.excluded.add(site)
        return result
