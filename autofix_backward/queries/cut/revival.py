"""What else gets a graph when the cuts on a gradient's way are taken out."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from autofix_backward.facts.containers import tensors_in
from autofix_backward.facts.events import Write
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import Backward, Computation, Node, Tensor, Unknown
from autofix_backward.queries import gaps
from autofix_backward.queries.cut import modes
from autofix_backward.queries.cut.exports import is_export, refusals
from autofix_backward.queries.cut.losses import Severed, ends_the_graph, is_explicit
from autofix_backward.queries.cut.modes import Region
from autofix_backward.queries.cut.trail import EXPORTING, TO_NUMBER, WRAPPING, maker
from autofix_backward.queries.places import Location, frames, locate
from autofix_backward.queries.run import Run
from autofix_backward.syntax.flow import reachable


class Revival:
    """On one path. `freed` has the statements that leave each region."""

    def __init__(
        self,
        run: Run,
        found: Severed,
        route: Sequence[Computation],
        freed: Mapping[Region, Sequence[ast.stmt]],
    ) -> None:
        self._run = run
        self._found = found
        self._route = route
        self._freed = freed
        self._edited = {each.site: each for each in route if is_explicit(each)}
        self._users: dict[Computation | None, list[Computation]] = defaultdict(list)
        for step in run.trace.computations:
            for each in step.operands:
                self._users[maker(each, step.time)].append(step)
        cuts = (x for x in run.trace.computations if x.lost and self._passes(x))
        self._cuts = [x for x in cuts if x.site in self._edited or not x.grad_enabled]
        self._revived = reachable(self._cuts, lambda x: filter(self._passes, self._users[x]))

    def _is_freed(self, step: Computation | Write) -> bool:
        around = modes.regions(step.execution)
        return bool(around) and all(x.statement_of(step) in self._freed.get(x, ()) for x in around)

    def _passes(self, step: Computation) -> bool:
        keeps = step.site in self._edited or not ends_the_graph(step)
        return keeps and (step.grad_enabled or self._is_freed(step))

    def objections(self, paths: Sequence[Run]) -> Iterator[Location]:
        """The code that is not known to do the same afterwards."""
        for each in (*self._other_cuts(), *self._other_calls(), *self._readers(paths)):
            yield locate(each.execution, each.site)
        yield from refusals(self._run, {each.result for each in self._revived})

    def _other_cuts(self) -> Iterator[Computation]:
        """A target, or another forward in the same region."""
        own, inputs = {each.site for each in self._route}, self._found.trail.inputs
        for cut in self._cuts:
            if cut.site not in own or (cut in inputs and cut not in self._route):
                yield cut

    def _other_calls(self) -> Iterator[Computation]:
        """An edited helper must be given the same kind of value, and hand back the same."""
        calls = {tuple(x.call for x in frames(each.execution)) for each in self._route}
        for step in self._run.trace.computations:
            if (own := self._edited.get(step.site)) is None:
                continue
            if step.operation in WRAPPING:
                are_tensors = step.operands and all(self._is_tensor(x, step) for x in step.operands)
                if not are_tensors or (step.listed is None) != (own.listed is None):
                    yield step
            elif step.operation in TO_NUMBER | EXPORTING:
                later = reachable([step], self._users.__getitem__)
                is_wrapped = any(
                    x.site in self._edited
                    and x.operation in WRAPPING
                    and x.execution.frame in frames(step.execution)[:1]
                    for x in later
                )
                if not is_wrapped and tuple(x.call for x in frames(step.execution)) not in calls:
                    yield step

    def _is_tensor(self, value: Tensor, user: Computation) -> bool:
        """Or it will be one."""
        if not isinstance(value, Unknown) or value.node:
            return True
        made = filter(None, [maker(value, user.time)])
        behind = reachable(made, lambda x: filter(None, (maker(y, x.time) for y in x.operands)))
        return any(each.site in self._edited for each in behind)

    def _readers(
        self, paths: Sequence[Run]
    ) -> Iterator[Computation | Node | Gap | Write | Backward]:
        run, call = self._run, self._found.backward.site
        values = {each.result for each in self._revived}
        dark = [x for x in run.trace.computations if x.lost and not x.grad_enabled]
        for step in (*(x for each in self._revived for x in self._users[each]), *dark):
            if is_export(run, step) and step.site not in self._edited:
                if step.grad_enabled or self._is_freed(step):
                    yield step
        for node in run.trace.nodes:
            if not values.isdisjoint(node.operands):
                if any(x.site is not call for x in run.lifetimes.reached_by.get(node, ())):
                    yield node
        for gap in gaps.unfollowed(run, paths):
            given = (x for each in gap.values for x in tensors_in(each))
            if not isinstance(gap.execution.syntax, ast.Try) and not values.isdisjoint(given):
                yield gap
        copies = {x.result for x in self._revived if x.operation in WRAPPING and not x.listed}
        for write in run.trace.writes:
            is_copy = write.target and not copies.isdisjoint((write.target, write.target.base))
            if is_copy or (write.leaf and self._is_freed(write)):
                yield write
        for backward in run.lifetimes.backwards:
            if backward.site is not call and not values.isdisjoint(backward.outputs):
                yield backward
