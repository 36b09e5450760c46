"""A tensor that the backward needs is changed in place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from autofix_backward.facts.events import Write, WriteKind
from autofix_backward.facts.graph import OUTPUT
from autofix_backward.findings import Basis, Rule, Step
from autofix_backward.queries.inplace import certainty, readers, writers
from autofix_backward.queries.inplace.overwrites import Overwrite, overwrites
from autofix_backward.queries.inplace.parts import stale_parts
from autofix_backward.queries.places import Location, locate
from autofix_backward.queries.reuse import backward_location
from autofix_backward.queries.run import Run
from autofix_backward.repairs.inplace import clones, out_of_place
from autofix_backward.repairs.repair import Repair, unproved
from autofix_backward.rules.diagnosis import Diagnosis, Program


def diagnose(rule: Rule, program: Program) -> Iterator[Diagnosis]:
    for run in program.paths:
        by_cause: dict[Location, dict[object, tuple[Overwrite, Basis]]] = {}
        sooner = {each.write.storage for each in stale_parts(run)}  # These raise in the forward.
        for found in (each for each in overwrites(run) if each.write.storage not in sooner):
            own = by_cause.setdefault(writers.cause(found.write), {})
            key = found.node.site, found.saved.role
            if key not in own or own[key][1]:
                basis = certainty.of_overwrite(run, found)
                if program.backs(basis):
                    own[key] = found, basis
        for own in filter(None, by_cause.values()):
            ranked = sorted(own.values(), key=lambda each: len(each[1]))
            yield _diagnosis(rule, program, run, [found for found, _ in ranked], ranked[0][1])


def _diagnosis(
    rule: Rule, program: Program, run: Run, found: Sequence[Overwrite], basis: Basis
) -> Diagnosis:
    node, _, write, backward = first = found[0]
    saver, writer = locate(node.execution, node.site), writers.writer(write)
    what = _saved(run, first)
    is_hidden = write.layer and node.site is write.site  # Both are layers of one `Sequential`.
    by = f"the `{node.operation}` before it" if is_hidden else saver.quoted
    story = [
        Step(saver.span, f"{'a layer in here ' if is_hidden else ''}saves {what} for the backward")
    ]
    if write.layer and not is_hidden:
        story.append(Step(writer.span, "runs that layer, which overwrites it"))
    whose = "the backward from here " if backward.framework else ""
    story.append(Step(backward_location(backward).span, f"{whose}needs it as it was, and raises"))
    subject = "this layer overwrites" if write.layer else "this overwrites"
    return Diagnosis(
        rule,
        run,
        program.paths,
        where=writers.cause(write),
        message=f"{subject} a tensor that {by} has saved for the backward",
        label="works in place"
        if write.layer
        else f"changes {writers.written(write).quoted} in place",
        story=story,
        advice="make a new tensor here, or clone the saved one before it is written",
        meanings=lambda: _meanings(run, program.paths, found),
        basis=basis,
        backwards=[backward],
        raises=True,
        error="updated",
        order=-1,  # Of a weight that is written in mid-forward, a reuse rule tells less.
    )


def _saved(run: Run, found: Overwrite) -> str:
    if found.saved.role == OUTPUT:
        return "its result"
    given = writers.saved_expressions(run, found.node, found.saved)
    return locate(found.node.execution, given[0]).quoted if given else f"its {found.saved.role}"


def _meanings(run: Run, paths: Sequence[Run], found: Sequence[Overwrite]) -> list[Iterable[Repair]]:
    """Where something else reads the written tensor, a new tensor gives it other values.

    Only a write whose own variable has no use for it is known to be meant for that reader.
    """
    write = found[0].write
    anew = list(out_of_place.repairs(run, paths, write))
    cloned = clones.repairs(run, paths, found)
    copied = list(out_of_place.on_a_copy(run, paths, write))
    if anew and all(each.is_proved for each in anew):
        return [chain(anew, cloned, copied)]
    own = None if write.kind is WriteKind.INPLACE else writers.variable(write)
    passes = (x for x in run.trace.writes if x.site is write.site and x.layer == write.layer)
    reader = next(filter(None, (readers.other_reader(run, paths, x, own) for x in passes)), None)
    second = readers.second_reader(run, paths, write)
    is_open = anew or copied or _may_be_unaware(write) or (second and second.is_seen)
    reader = second if second and second.is_seen else reader
    if reader and reader.is_seen and is_open:
        meant = unproved(
            f"{reader.name} is meant to see what {writers.writer(write).quoted} writes"
        )
        return [[*anew, *copied], (each.owing(meant) for each in cloned)]
    if not anew:
        is_one_edit = len(found) > 1 and not reader
        return [chain(copied, cloned) if is_one_edit else chain(cloned, copied)]
    return [cloned, anew]


def _may_be_unaware(write: Write) -> bool:
    """A flag is there to save memory, and `detach()` is often taken for a copy."""
    target = write.target
    is_detached = target is not None and (target.base or target).cut_from is not None
    return is_detached or (write.kind is WriteKind.INPLACE and write.grad_enabled)
