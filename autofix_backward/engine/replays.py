"""Compares one path of a program before and after an edit. This may reject a repair, no more."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from autofix_backward.facts.executions import Syntax
from autofix_backward.facts.graph import VIEW, Backward, Node, Tensor, ancestors
from autofix_backward.project.workspace import Project
from autofix_backward.queries import gaps
from autofix_backward.queries.handlers import ErrorHandling, handling
from autofix_backward.queries.mistakes.retention import Unseen, has_flag
from autofix_backward.queries.places import FileLine, line_of, locate, place_of
from autofix_backward.queries.reuse import backward_location
from autofix_backward.queries.run import Run
from autofix_backward.repairs.cuts import cut_types
from autofix_backward.repairs.edits import Changes
from autofix_backward.repairs.repair import (
    Ignores,
    Obligation,
    Repair,
    keeps_everything,
    regroups,
)
from autofix_backward.rules.diagnosis import Diagnosis

NEEDLESS_FLAG = "needless-retain-graph"


def _same(line: FileLine) -> FileLine:
    return line


class Runner(NamedTuple):
    """Runs and diagnoses a program again, in any state of the project."""

    replay: Callable[[Project, Run], Run]
    paths: Callable[[Project, Sequence[Run]], list[Run]]  # All of them, given those run so far.
    diagnoses: Callable[[Sequence[Run]], list[Diagnosis]]


class Attempt(NamedTuple):
    """One repair of those that make up a fix."""

    diagnosis: Diagnosis
    repair: Repair

    @property
    def obligations(self) -> list[Obligation]:
        typed = cut_types.obligations(self.diagnosis.paths, self.repair.plans)
        stated = self.repair.obligations or [Obligation(False, "this keeps what you meant")]
        return [*stated, *typed]


class Outcome(NamedTuple):
    """Of some edits, for the programs other than the one that they were made for."""

    owed: Sequence[Obligation]
    left: Sequence[Diagnosis]  # The same mistake, or a new one.


def all_proved(obligations: Iterable[Obligation]) -> bool:
    return all(each.is_proved for each in obligations)


def marks(diagnosis: Diagnosis, line: Callable[[FileLine], FileLine] = _same) -> frozenset[object]:
    """What identifies a mistake. `line` leads back to the project before an edit."""
    lines = diagnosis.marks or {(line_of(diagnosis.where),) * 2}
    return frozenset((diagnosis.rule.family, *map(line, mark)) for mark in lines)


def place(diagnosis: Diagnosis, line: Callable[[FileLine], FileLine] = _same) -> object:
    return diagnosis.rule.code, line(line_of(diagnosis.where)), diagnosis.message


def replayed(
    runner: Runner, changes: Changes, paths: Sequence[Run], attempts: Sequence[Attempt]
) -> list[Run] | None:
    """These paths after the edits, unless they break one."""
    runs = []
    for before in paths:
        if before.holds_for(changes.after):
            runs.append(before)
            continue
        runs.append(runner.replay(changes.after, before))
        if _breaks(before, runs[-1], changes, attempts):
            return None
    return runs


def known_crashes(runner: Runner, run: Run) -> list[Diagnosis]:
    """Of a path that still reuses a graph. They hold whatever the other paths show."""
    found = runner.diagnoses([run]) if any(each.raises for each in run.lifetimes.reuses) else []
    return [each for each in found if each.raises and not each.basis]


def is_within_a_gap(paths: Sequence[Run], site: Syntax) -> bool:
    """Whether code that no run follows gets that call's graph afterwards, and may need it kept."""
    for run in paths:
        lifetimes = run.lifetimes
        forwards = {node.site for node in lifetimes.reached_by}
        unread = [each for each in gaps.unfollowed(run, paths) if each.site not in forwards]
        for gap in unread:
            reached = gaps.within_reach(run, gap.values, gap.time)
            nodes = ancestors(x.node for x in reached if isinstance(x, Tensor) and x.node)
            users = (each for node in nodes for each in lifetimes.reached_by.get(node, ()))
            if any(each.site is site and each.time < gap.time for each in users):
                return True
    return False


def _breaks(before: Run, after: Run, changes: Changes, attempts: Sequence[Attempt]) -> bool:
    return (
        not set(map(changes.original, _other_errors(after))) <= _other_errors(before)
        or not (
            any(each.repair.remakes_leaves for each in attempts)
            or _keeps_gradients(before, after, _ignored(before, attempts))
        )
        # Code out of sight may save tensors, so it needs the flag.
        or not _retaining(before).isdisjoint(map(changes.original, _unretained(after)))
        or _drops_a_flag_for_unread_code(before, after, changes, attempts)
        or not _expected(before) <= set(map(changes.original, _expected(after)))
    )


def _drops_a_flag_for_unread_code(
    before: Run, after: Run, changes: Changes, attempts: Sequence[Attempt]
) -> bool:
    flagged, freeing = _retaining(before), (x for x in after.lifetimes.backwards if not x.retains)
    dropped = [x for x in freeing if changes.original(line_of(backward_location(x))) in flagged]
    if not dropped:
        return False
    unseen = Unseen(after, [after])
    # A finding on the flag itself says what it assumes of a package, and leaves that to a review.
    is_stated = any(x.rule.name == NEEDLESS_FLAG and x.basis for x, _ in attempts)
    return any(
        unseen.may_share(x) or (not is_stated and unseen.made_by_a_package(x)) for x in dropped
    )


def _expected(run: Run) -> set[FileLine]:
    """The calls that fail, and are meant to."""
    return {
        line_of(backward_location(reuse.backward))
        for reuse in run.lifetimes.reuses
        if reuse.raises and handling(run, reuse.backward, reuse.earlier) is ErrorHandling.EXPECTED
    }


def _other_errors(run: Run) -> set[FileLine]:
    return {line_of(locate(each.execution, each.site)) for each in run.trace.other_errors}


def _retaining(run: Run) -> set[FileLine]:
    flagged = (each for each in run.lifetimes.backwards if has_flag(each))
    return {line_of(backward_location(each)) for each in flagged}


def _unretained(run: Run) -> set[FileLine]:
    """The calls that free a graph which a later one goes through, and is not seen to fail on."""
    return {
        line_of(backward_location(reuse.earlier))
        for reuse in run.lifetimes.reuses
        if not (reuse.earlier.retains or reuse.raises) and reuse.node.operation != VIEW
    }


def _keeps_gradients(before: Run, after: Run, ignores: Ignores) -> bool:
    """Every path by which a gradient reached its owner is still there."""
    arrived = after.lifetimes.gradients()
    expected = before.lifetimes.gradients(ignores)
    return all(arrived.get(key, 0) >= paths for key, paths in expected.items())


def _ignored(run: Run, attempts: Sequence[Attempt]) -> Ignores:
    if len(attempts) == 1:
        return _on_path(run, attempts[0].diagnosis, attempts[0].repair.ignores)
    by_site: dict[Syntax, list[Ignores]] = {}
    for diagnosis, repair in attempts:
        own = _on_path(run, diagnosis, repair.ignores)
        for site in {each.site for each in diagnosis.backwards}:
            by_site.setdefault(site, []).append(own)

    def ignores(backward: Backward, node: Node) -> bool:
        return any(each(backward, node) for each in by_site.get(backward.site, ()))

    return ignores


def _on_path(run: Run, diagnosis: Diagnosis, own: Ignores) -> Ignores:
    """What a repair may cut on another path: the like of it, if that path has the mistake too."""
    witness = diagnosis.run
    if run is witness or own in (keeps_everything, regroups):
        return own
    excused = {
        (backward, node)
        for backward, nodes in witness.lifetimes.executed.items()
        for node in nodes
        if own(backward, node)
    }
    sites = {backward.site for backward, _ in excused}
    faulty = {
        reuse.backward.site
        for reuse in run.lifetimes.reuses
        if reuse.raises or not diagnosis.raises
    }
    if not faulty or (sites.isdisjoint(faulty) and not _shares_nodes(run, excused)):
        return keeps_everything
    their_starts, starts = _starts(witness), _starts(run)
    fresh: set[Hashable] = {
        (backward.site, place_of(node))
        for backward, node in excused
        if node.time > their_starts[backward]
    }

    def ignores(backward: Backward, node: Node) -> bool:
        if node.time < starts[backward]:
            return backward.site in sites or backward.site in faulty
        return (backward.site, place_of(node)) in fresh

    return ignores


def _shares_nodes(run: Run, excused: set[tuple[Backward, Node]]) -> bool:
    """Whether another backward call makes the same mistake there."""
    sites = {node.site for _, node in excused}
    return any(reuse.raises and reuse.node.site in sites for reuse in run.lifetimes.reuses)


def _starts(run: Run) -> dict[Backward, int]:
    """For each backward, the time of the one before."""
    backwards = run.lifetimes.backwards
    return dict(zip(backwards, [0, *(each.time for each in backwards)], strict=False))
