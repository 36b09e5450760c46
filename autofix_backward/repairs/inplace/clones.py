"""Keeps the saved tensor and the written one apart, with a clone where it is saved."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.events import Write
from autofix_backward.facts.graph import OUTPUT, Node
from autofix_backward.queries.inplace import readers
from autofix_backward.queries.inplace.overwrites import Overwrite
from autofix_backward.queries.inplace.parts import StalePart
from autofix_backward.queries.inplace.writers import (
    is_within_forward,
    operand_expressions,
    saved_expressions,
    writer,
)
from autofix_backward.queries.places import Location, body_of, locate
from autofix_backward.queries.run import Run
from autofix_backward.repairs.inplace.out_of_place import is_unseen
from autofix_backward.repairs.repair import Obligation, Plans, Repair, unproved
from autofix_backward.syntax.names import own_statements, parameters
from autofix_codemods.plans import Clone

_MEANING = "all values stay the same, and the backward has a copy that nothing writes to"


def repairs(run: Run, paths: Sequence[Run], found: Sequence[Overwrite]) -> Iterator[Repair]:
    places: dict[Location, Overwrite] = {}
    for each in found:
        expressions = saved_expressions(run, each.node, each.saved)
        if not expressions:
            return
        places.setdefault(locate(each.node.execution, expressions[0]), each)
    owed = [x for place, each in places.items() for x in _obligations(paths, place, each)]
    for place, each in places.items():
        is_hooked = readers.is_hooked(run, each.node, each.saved.storage)
        owed.append(
            Obligation(not is_hooked, f"no hook is meant to see the write to {place.quoted}")
        )
    names = list(dict.fromkeys(place.quoted for place in places))
    yield Repair(
        f"clone {' and '.join(names) if len(names) < 3 else f'{names[0]} and the like'}",
        _MEANING,
        [(place.source, Clone(place.range)) for place in places],
        owed,
        suits_any_caller=not any(_may_be_given_a_number(*each) for each in places.items()),
    )


def before_split(run: Run, stale: StalePart) -> Iterator[Repair]:
    split, statement = stale.split, stale.split.execution.syntax
    if isinstance(split.site, ast.Call):
        whole = operand_expressions(run, split)[:1]
    else:  # `a, b = pair`
        whole = [statement.value] if isinstance(statement, ast.Assign) else []
    for place in (locate(split.execution, each) for each in whole):
        claim = f"the views are not meant to see what {writer(stale.write).quoted} writes"
        plans: Plans = [(place.source, Clone(place.range))]
        yield Repair(
            f"clone {place.quoted}", "the views keep their values", plans, [unproved(claim)]
        )


def _obligations(paths: Sequence[Run], place: Location, found: Overwrite) -> Iterator[Obligation]:
    """An operation that works in place would now write to the clone, or give a clone on."""
    node = found.node
    is_output = found.saved.role == OUTPUT

    def reaches_the_clone(write: Write) -> bool:
        return write.site is node.site and (is_output or bool(write.layer))

    yield is_unseen(paths, reaches_the_clone, None)
    if found.saved.parameter and not is_within_forward(found.write):
        yield unproved(f"the gradient is meant for {place.quoted} as it was before")
    nodes = (each for run in paths for each in run.trace.nodes)
    alike = [x for x in nodes if x.site is node.site and x.operation == node.operation]
    is_tensor = not _takes_numbers(found) or (
        all(len(each.operands) == len(node.operands) for each in alike)
        and not _is_set_to_a_constant(node, place)
    )
    yield Obligation(is_tensor, f"{place.quoted} is always a tensor")


def _takes_numbers(found: Overwrite) -> bool:
    is_first_of_call = isinstance(found.node.site, ast.Call) and found.saved.role == "0"
    return found.saved.role != OUTPUT and not is_first_of_call


def _is_set_to_a_constant(node: Node, place: Location) -> bool:
    return any(
        isinstance(each, ast.Assign)
        and isinstance(each.value, ast.Constant)
        and place.text in map(ast.unparse, each.targets)
        for each in own_statements(body_of(node.execution.frame))
    )


def _may_be_given_a_number(place: Location, found: Overwrite) -> bool:
    function = found.node.execution.frame.function
    return _takes_numbers(found) and bool(function and place.text in parameters(function.syntax))
