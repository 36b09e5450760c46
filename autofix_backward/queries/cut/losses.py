"""A loss whose gradient does not arrive, and how sure that is."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.events import GradientRead, Update
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import LAYER, LOSS, Backward, Computation, Leaf, Tensor, Unknown
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.libraries.torch.torch_functions import SHUFFLES
from autofix_backward.queries import gaps
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.trail import FLAT, REMOVABLE, Trail, weights_lost
from autofix_backward.queries.places import JUMPS, Location, locate, walk
from autofix_backward.queries.premises import assume
from autofix_backward.queries.run import Run
from autofix_backward.syntax.nesting import nesting_of


class Severed(NamedTuple):
    """What a backward is given comes from weights, and does not lead back to them."""

    run: Run
    backward: Backward
    trail: Trail
    cuts: Sequence[Computation]  # Where the weights are lost, in order.

    @property
    def removable(self) -> list[Computation]:
        """Those of a prediction if there are any: a target is cut on purpose."""
        cuts = [each for each in self.cuts if each in self.trail.passable]
        return [each for each in cuts if each in self.trail.predictions] or cuts

    @property
    def culprit(self) -> Computation:
        """The operation to blame."""
        predicted = [each for each in self.cuts if each in self.trail.predictions]
        removable = self.removable
        if removable and (removable[0] in predicted or not predicted):
            return removable[0]
        return self.trail.obstacle((predicted or self.cuts)[0])

    @property
    def is_removable(self) -> bool:
        return self.culprit in self.trail.passable

    @property
    def location(self) -> Location:
        culprit = self.culprit
        by_mode = self.is_removable and not is_explicit(culprit) and modes.cause(self.run, culprit)
        return by_mode or locate(culprit.execution, culprit.site)


def is_explicit(step: Computation) -> bool:
    """It drops a graph in any grad mode."""
    return step.operation in REMOVABLE


def ends_the_graph(step: Computation) -> bool:
    """Its result has no graph in any grad mode: it is a cut, or has no derivative."""
    return is_explicit(step) or step.operation in FLAT


def intended(run: Run, backward: Backward) -> set[Leaf] | None:
    """The weights that are stepped or read after it. None where that is not seen."""
    if backward.inputs is not None:
        return {each.leaf for each, _ in backward.inputs if each.leaf} or None
    found: set[Leaf] = set()
    for event in run.trace.events:
        if event.time <= backward.time:
            continue
        if isinstance(event, Backward) and found:
            break
        if isinstance(event, Update):
            found.update(event.leaves or ())
        elif isinstance(event, GradientRead) and event.leaf:
            found.add(event.leaf)
    return found or None


def among(leaves: Iterable[Leaf], wanted: Collection[Leaf] | None) -> set[Leaf]:
    return {x for x in leaves if wanted is None or x in wanted or x.part_of in wanted}


def severed(run: Run, backward: Backward, trail: Trail, wanted: set[Leaf] | None) -> Severed | None:
    """Data that earlier steps have made is no cut of this one's."""
    cuts = [each for each in trail.cuts if among(weights_lost(each), wanted)]
    steps = [x.time for x in run.history.events(Update, until=backward.time) if x.optimizer]
    fresh = [x for x in cuts if x.time > max(steps, default=0) and not _is_a_snapshot(x, backward)]
    return Severed(run, backward, trail, fresh or cuts) if cuts else None


def _is_a_snapshot(cut: Computation, backward: Backward) -> bool:
    """The weights as they were before the training step: `start = p.detach().clone()`."""
    step = backward.execution.innermost_pass
    return step is not None and cut.time < step.start and not any(node for _, node in cut.lost)


def graphless(run: Run) -> Iterator[tuple[Backward, Trail]]:
    """The first call at each place that has nothing to differentiate."""
    seen = set()
    for backward in run.lifetimes.backwards:
        outputs = backward.outputs
        if outputs and not backward.roots and backward.place not in seen:
            if not any(each.leaf and each.leaf.requires_grad for each in outputs):
                seen.add(backward.place)
                yield backward, Trail((each, backward.time) for each in outputs)


def everywhere(paths: Sequence[Run], backward: Backward, found: Collection[Backward]) -> bool:
    """Each path that comes to this call has the mistake there."""
    for run in paths:
        calls = [each for each in run.lifetimes.backwards if each.place == backward.place]
        if calls and not any(each in found for each in calls):
            return False
    return True


def is_optional(
    execution: Execution, backward: Backward, site: ast.AST | None = None, in_turn: bool = True
) -> bool:
    """An open test lets that run without the backward, or the backward without that.

    With `in_turn`, so does a test whose outcome changes from pass to pass.
    """
    own, theirs = set(execution.outwards()), set(backward.execution.outwards())
    if any(
        each.changes if each.changes else each.guessed
        for each in own ^ theirs
        if in_turn or not each.changes
    ):
        return True
    around = nesting_of(execution.source.tree).outwards(site) if site else ()
    return any(isinstance(each, ast.IfExp | ast.BoolOp) for each in around)


def may_be_skipped(run: Run, since: int, backward: Backward) -> bool:
    """An open test after that time may leave the block before the backward."""
    around = set(backward.execution.outwards())
    return any(
        isinstance(node, JUMPS)
        for each in run.history.started(since, backward.execution.start)
        if each.guessed and not each.changes and each.parent in around
        for node in walk([each.syntax])
    )


def is_open_to_branches(
    run: Run, paths: Sequence[Run], values: Collection[Tensor], is_when: Callable[[int], bool]
) -> bool:
    """A branch that no path takes gets at one of the values."""
    return any(
        isinstance(gap.execution.syntax, ast.If | ast.Match)
        and isinstance(gap.site, ast.stmt)
        and is_when(gap.time)
        and not gaps.within_reach(run, gap.values, gap.execution.end).isdisjoint(values)
        for gap in gaps.unfollowed(run, paths)
    )


def is_certain(found: Severed, paths: Sequence[Run]) -> bool:
    """No option and no branch out of sight decides whether the graph is lost."""
    run, backward, culprit = found.run, found.backward, found.culprit
    switch = modes.left_off(run, culprit)
    since = switch.time if switch else culprit.time
    for each in culprit.execution.outwards():
        if not culprit.grad_enabled and isinstance(each.syntax, ast.With):
            if any(modes.turns_off(item.context_expr) for item in each.syntax.items):
                since = each.start
    if switch:
        is_open = is_optional(switch.execution, backward, in_turn=False)
    else:
        is_open = is_optional(culprit.execution, backward, culprit.site) and not _accumulates(found)
    inside = (x for x in backward.execution.outwards() if x.start > since)
    return not (
        is_open
        or (not culprit.grad_enabled and any(x.guessed and not x.changes for x in inside))
        or (not culprit.grad_enabled and not is_explicit(culprit) and not modes.cause(run, culprit))
        or may_be_skipped(run, since, backward)
        or is_open_to_branches(run, paths, found.trail.values, lambda time: time < backward.time)
    )


def _accumulates(found: Severed) -> bool:
    """The cut is made in every pass, and only the backward waits for its turn."""
    around = list(found.culprit.execution.outwards())
    waits = set(found.backward.execution.outwards()).difference(around)
    is_open = any(x.guessed or x.changes for x in around if not x.covers(found.backward.time))
    return (
        not is_open
        and any(x.changes for x in waits)
        and all(x.changes or not x.guessed for x in waits)
    )


def unseen_graphs(trail: Trail) -> Basis:
    """That the other values in the loss have no graph either."""
    basis = KNOWN
    for value, user in trail.sources:
        if not isinstance(value, Unknown) or value.is_plain or user is None:
            continue
        whole = gaps.whole_of(value)
        is_loaded = isinstance(whole, Unknown) and SHUFFLES in whole.parts
        if not is_loaded and user.grad_enabled and not is_explicit(user):
            place = locate(user.execution, user.site)
            is_data = user.operation == LAYER or (
                user.operation == LOSS and value is not user.operands[0]
            )
            text = f"the other values in {place.quoted} have no graph either"
            basis |= assume(Kind.MAKES_GRAPH, place, text, is_weak=not is_data)
    return basis
