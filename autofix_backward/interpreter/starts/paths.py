"""Chooses which paths through a program to run."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol, TypeVar

from autofix_backward.facts.graph import Backward
from autofix_backward.facts.trace import Trace
from autofix_backward.interpreter.choices import Choices, Key, Scenario, UntakenBranch

_MOST_IN_VAIN = 3  # Paths that show nothing new, after which only backward calls are looked for.
_MOST_BUDGETS = 3  # What the paths may spend together, while each finds another backward call.
_MOST_COMBINED = 16


class _Finished(Protocol):
    trace: Trace
    choices: Choices


_Run = TypeVar("_Run", bound=_Finished)
_Outcomes = Mapping[Key, bool]


def explore(
    make: Callable[[Scenario], _Run], known: Sequence[_Run], most: int, budget: int
) -> list[_Run]:
    """The default path, and then those that take the sides it left out.

    A path that reaches a new backward call does not count towards `most`.
    """
    runs: list[_Run] = []
    to_backwards: deque[_Outcomes] = deque([{}])
    others: deque[_Outcomes] = deque()
    covered: set[tuple[Key, bool]] = set()
    calls: set[Hashable] = set()
    links: set[Hashable] = set()
    counted = in_vain = spent = 0
    is_advancing = True
    while to_backwards or others:
        if to_backwards and is_advancing:
            if spent >= _MOST_BUDGETS * budget:
                break
        elif (
            counted >= most
            or spent >= budget / 2
            or (in_vain >= _MOST_IN_VAIN and not to_backwards)
        ):
            break
        outcomes = (to_backwards or others).popleft()
        made = (each for each in known if each.choices.scenario.outcomes == outcomes)
        run = next(made, None) or make(Scenario(outcomes))
        spent += run.trace.cost
        reached = {event.site for event in run.trace.events if isinstance(event, Backward)}
        is_advancing = not runs or not reached <= calls
        counted += not (runs and is_advancing)
        runs.append(run)
        calls |= reached
        covered |= run.choices.taken
        untaken = [each for each in run.choices.untaken.values() if each.side not in covered]
        if not reached:
            untaken = [x for x in untaken if x.to_backward or (x.alone and len(runs) < 3)]
        covered.update(branch.side for branch in untaken)
        to_backwards += _alone(outcomes, [each for each in untaken if each.to_backward])
        if together := {k: v for x in untaken if not x.alone for k, v in x.outcomes.items()}:
            is_urgent = any(each.to_backward and not each.alone for each in untaken)
            (to_backwards if is_urgent else others).append({**outcomes, **together})
        others += _alone(outcomes, [each for each in untaken if not each.to_backward])
        if others:
            shown = _links(run.trace)
            in_vain += not is_advancing and shown <= links
            links |= shown
    return runs


def combine(make: Callable[[Scenario], _Run], text: str, budget: int) -> list[_Run]:
    """The default path, and then one more test the other way at a time.

    A test outside this text comes later, and last if an earlier path has met it too. Of the rest,
    a side that no path has taken comes first: that leads down an `elif` chain.
    """
    runs: list[_Run] = []
    pending: list[tuple[tuple[bool, bool], Hashable, _Outcomes]] = [((False, False), None, {})]
    queued: list[_Outcomes] = []
    sides: set[tuple[Key, bool]] = set()
    taken: set[Hashable] = set()
    while pending and budget > 0 and len(runs) < _MOST_COMBINED:
        pending.sort(key=lambda each: (each[0], each[1] in taken))
        _, wanted, outcomes = pending.pop(0)
        runs.append(run := make(Scenario(outcomes)))
        taken.update(run.choices.taken, [wanted])
        budget -= run.trace.cost
        for side, branch in run.choices.untaken.items():
            if (both := {**branch.outcomes, **outcomes}) not in queued:
                is_foreign, is_known = side[0][1] not in text, side in sides
                queued.append(both)
                pending.append(((is_foreign and is_known, is_foreign and not outcomes), side, both))
        sides.update(run.choices.untaken)
    return runs


def _alone(outcomes: _Outcomes, branches: Sequence[UntakenBranch]) -> list[_Outcomes]:
    return [{**outcomes, **each.outcomes} for each in branches if each.alone]


def _links(trace: Trace) -> set[Hashable]:
    """Which code passes a graph to which. A cut or a reset that is skipped adds a link."""
    links: set[Hashable] = {(x.site, parent.site) for x in trace.nodes for _, parent in x.parents}
    return links | {store.target for store in trace.stores if store.node}
