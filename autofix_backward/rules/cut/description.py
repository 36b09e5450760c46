"""What the rules on a cut share: the words for it, and the losses that raise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.graph import FOREIGN, STATE, Backward
from autofix_backward.findings import Basis, Rule, Step
from autofix_backward.queries.cut import losses, modes
from autofix_backward.queries.cut.losses import Severed
from autofix_backward.queries.cut.trail import EXPORTING, TO_NUMBER, WRAPPING, Trail
from autofix_backward.queries.places import locate
from autofix_backward.queries.premises import is_weak
from autofix_backward.queries.reuse import backward_location
from autofix_backward.queries.run import Run
from autofix_backward.rules.diagnosis import Diagnosis, Meanings, Program


class Failure(NamedTuple):
    """A backward that raises, as it is given no graph."""

    run: Run
    backward: Backward
    trail: Trail
    basis: Basis

    @property
    def cut(self) -> Severed | None:
        wanted = losses.intended(self.run, self.backward)
        return losses.severed(self.run, self.backward, self.trail, wanted)


def failures(program: Program) -> list[Failure]:
    """Of a run only the first, at which it ends."""
    bare = {run: list(losses.graphless(run)) for run in program.paths}
    failing = {backward for each in bare.values() for backward, _ in each}
    found = []
    for run, calls in bare.items():
        for backward, trail in calls[:1]:
            basis = losses.unseen_graphs(trail)
            is_agreed = losses.everywhere(program.paths, backward, failing)
            if program.tries_weak or (is_agreed and not is_weak(basis)):
                found.append(Failure(run, backward, trail, basis))
    return found


def cut_failures(program: Program) -> Iterator[tuple[Severed, Basis]]:
    for failure in program.once(failures):
        found = failure.cut
        if found and (program.tries_weak or losses.is_certain(found, program.paths)):
            yield found, failure.basis


def describe(
    rule: Rule,
    program: Program,
    found: Severed,
    message: str,
    last: Sequence[Step],
    meanings: Meanings,
) -> Diagnosis:
    """`last` ends its story."""
    return Diagnosis(
        rule,
        found.run,
        program.paths,
        found.location,
        message,
        _label(found),
        story(found, *last),
        _advice(found),
        meanings,
        backwards=[found.backward],
    )


def _label(found: Severed) -> str:
    step = found.culprit
    if not found.is_removable:
        if step.operation == FOREIGN or step.operation in EXPORTING:
            return "is computed outside PyTorch, where no graph follows"
        return "gives the weights detached" if step.operation == STATE else "has no derivative"
    if not losses.is_explicit(step):
        return "turns gradients off"
    if step.operation in WRAPPING:
        return "copies the numbers, and leaves their graph behind"
    if step.operation in TO_NUMBER:
        return "gives a plain number, without the graph"
    return "drops the graph"


def _advice(found: Severed) -> str:
    if found.is_removable:
        return "keep the graph from the weights to the loss, and cut only what you log"
    if found.culprit.operation == STATE:
        return "take the weights from `named_parameters()`"
    return "compute the loss from the model's raw output, with differentiable torch operations"


def story(found: Severed, *last: Step) -> list[Step]:
    step = found.culprit
    steps = []
    if found.is_removable and not losses.is_explicit(step) and modes.cause(found.run, step):
        steps.append(
            Step(locate(step.execution, step.site).span, "so this forward builds no graph")
        )
    return [*steps, *last]


def raising(backward: Backward) -> Step:
    return Step(backward_location(backward).span, "raises, as what it is given has no graph")
