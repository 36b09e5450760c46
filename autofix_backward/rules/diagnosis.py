"""What a rule is given, and what it concludes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar, cast

from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import Backward, Node
from autofix_backward.facts.observations import TorchError
from autofix_backward.findings import KNOWN, Basis, Rule, Step
from autofix_backward.queries.places import FileLine, Location, place_of
from autofix_backward.queries.premises import is_weak
from autofix_backward.queries.run import Run
from autofix_backward.repairs.repair import Obligation, Repair

# For each meaning, best first: the ways to write it, of which the first that passes is offered.
Meanings = Callable[[], Iterable[Iterable[Repair]]]
_Answer = TypeVar("_Answer")


class Program:
    def __init__(self, paths: Sequence[Run], tries_weak: bool) -> None:
        self.paths = paths  # One run for each path through it.
        self.tries_weak = tries_weak  # A crash backs weak assumptions.
        self.found: list[Diagnosis] = []  # By the rules that have had their turn.
        self._answers: dict[object, object] = {}

    def backs(self, basis: Basis) -> bool:
        """Whether a finding may rest on these assumptions."""
        return self.tries_weak or not is_weak(basis)

    def once(self, query: Callable[[Program], _Answer]) -> _Answer:
        """For a costly query that several rules ask."""
        if query not in self._answers:
            self._answers[query] = query(self)
        return cast(_Answer, self._answers[query])


class Diagnosis(NamedTuple):
    rule: Rule
    run: Run
    paths: Sequence[Run]  # All the runs of its program, with that one.
    where: Location
    message: str
    label: str
    story: Sequence[Step]
    advice: str
    meanings: Meanings
    basis: Basis = KNOWN
    # Pairs of lines that identify the mistake: where a node is made, and what reaches it.
    # Without any, the line of `where` does.
    marks: frozenset[tuple[FileLine, FileLine]] = frozenset()
    backwards: Sequence[Backward] = ()  # The earlier ones, then the one that goes wrong.
    shared: Collection[Node] = ()  # Of a reuse: the part of the graph that both reach.
    raises: bool = False
    error: TorchError | None = None  # The one that it explains. A reuse needs none: it has two.
    raised_in: Execution | None = None  # The statement that raises, unless it is a backward's.
    obligations: Sequence[Obligation] = ()  # Those that every repair of it has.
    order: int = FOREVER  # Of two that show one mistake equally well, the lower is reported.


def by_mistake(found: Sequence[Diagnosis]) -> list[list[Diagnosis]]:
    """The first of each group stands for it."""
    groups: list[list[Diagnosis]] = []
    for each in sorted(found, key=lambda diagnosis: (not diagnosis.raises, len(diagnosis.basis))):
        group = next((group for group in groups if _is_same_mistake(group[0], each)), None)
        if group is None:
            groups.append([each])
        else:
            group.append(each)
    hoisted = [group for group in groups if group[0].rule.name == "hoisted-graph"]
    for stale in [group for group in groups if group[0].rule.name == "stale-forward"]:
        if hoisted and (cause := _hoisted_with(stale[0], hoisted)):
            cause += stale
            groups = [group for group in groups if group is not stale]
    return groups


def _hoisted_with(stale: Diagnosis, hoisted: Sequence[list[Diagnosis]]) -> list[Diagnosis] | None:
    """The hoisted graph that an old forward is a part of, and by which its backward gets there."""
    own, backward = set(map(place_of, stale.shared)), stale.backwards[-1].place
    if not own <= {place_of(node) for group in hoisted for each in group for node in each.shared}:
        return None
    for group in hoisted:
        is_as_certain = group[0].raises >= stale.raises and len(group[0].basis) <= len(stale.basis)
        nodes = (x for each in group if each.backwards[-1].place == backward for x in each.shared)
        if is_as_certain and not own.isdisjoint(map(place_of, nodes)):
            return group
    return None


def _is_same_mistake(first: Diagnosis, second: Diagnosis) -> bool:
    if _is_at(first, second) or _is_at(second, first):
        return True
    if first.rule.family != second.rule.family or not (first.marks and second.marks):
        return False
    if not (first.backwards and second.backwards):
        return first.rule.name == second.rule.name == "graph-leak" and _kept(first) == _kept(second)
    ours, theirs = ({made for made, _ in each.marks} for each in (first, second))
    return ours >= theirs or (first.rule == second.rule and not ours.isdisjoint(theirs))


def _is_at(one: Diagnosis, other: Diagnosis) -> bool:
    """At the other's place, or at the call of a helper whose backward is that place."""
    ours, theirs = one.where.syntax, other.where.syntax
    return ours is theirs or any(
        each.site is theirs and each.execution.frame.call is ours for each in one.backwards
    )


def _kept(leak: Diagnosis) -> set[FileLine]:
    """Several calls may feed one total."""
    return {kept for _, kept in leak.marks}
