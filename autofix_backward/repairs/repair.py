"""A candidate repair, and what it must prove to be safe."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward, Node
from autofix_backward.project.source import Source
from autofix_backward.queries.places import Location, locate, torch_name
from autofix_codemods.plans import Cut, Delete, Enclose, Keyword, Plan, Replace, Shape

Plans = list[tuple[Source, Plan]]
Ignores = Callable[[Backward, Node], bool]


def replacing(place: Location, text: str) -> tuple[Source, Plan]:
    return place.source, Replace(place.range, text)


def deleting(execution: Execution) -> tuple[Source, Plan]:
    return execution.source, Delete(locate(execution).range)


def with_keyword(call: Location, name: str, value: str | None) -> tuple[Source, Plan]:
    return call.source, Keyword(call.range, name, value)


def cut_at(place: Location, shape: Shape) -> tuple[Source, Plan]:
    return place.source, Cut(place.range, shape)


def under_no_grad(first: Location, last: Location) -> tuple[Source, Plan]:
    torch = torch_name(first) or "torch"
    return first.source, Enclose(first.range, last.range, f"{torch}.no_grad()")


def spliced(whole: Location, parts: Mapping[ast.expr, str]) -> str:
    """Its text, with new texts for these parts of it."""
    (done, end), text, pieces = whole.range, whole.source.text, []
    for part in sorted(parts, key=lambda each: (each.lineno, each.col_offset)):
        start, stop = Location(whole.source, part).range
        pieces += [text[done:start], parts[part]]
        done = stop
    return "".join([*pieces, text[done:end]])


def listing(names: Iterable[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


class Obligation(NamedTuple):
    """Something that must hold for a repair to keep what the author meant."""

    is_proved: bool  # From known facts or on the syntax. A replay that went well proves nothing.
    claim: str  # Completes "check that ...", in the user's own names.


Draft = tuple[Plans, list[Obligation]]  # A repair that has no title yet.


def unproved(claim: str) -> Obligation:
    return Obligation(False, claim)


def proved_unless(claims: Iterable[str], everything: str) -> list[Obligation]:
    """What is left to check; or, if nothing is, that `everything` is proved."""
    return [*map(unproved, claims)] or [Obligation(True, everything)]


def none_of(found: Sequence[Location], claim: str) -> Obligation:
    """Proved if nothing was found. The claim is about the first that was."""
    return Obligation(not found, f"{found[0].quoted if found else 'the code'} {claim}")


def keeps_everything(backward: Backward, node: Node) -> bool:
    return False


def regroups(backward: Backward, node: Node) -> bool:
    """For a repair that cuts no graph, but gives each gradient to another step."""
    return True


class Repair(NamedTuple):
    """It is offered only if the repaired program passes the analysis."""

    title: str
    meaning: str
    plans: Plans
    obligations: Sequence[Obligation]
    ignores: Ignores = keeps_everything  # The nodes through which a gradient may stop flowing.
    remakes_leaves: bool = False  # Then a replay cannot tell which leaf was which.
    suits_any_caller: bool = False  # Its obligations hold whatever the edited code is given.

    @property
    def is_proved(self) -> bool:
        return all(each.is_proved for each in self.obligations)

    def owing(self, *obligations: Obligation) -> Repair:
        return self._replace(obligations=(*self.obligations, *obligations))
