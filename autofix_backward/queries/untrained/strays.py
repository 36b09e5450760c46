"""Weights that a backward reaches, and that nothing ever changes."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from functools import cached_property

from autofix_backward.facts.containers import tensors_in
from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.graph import Backward, Leaf, Unknown
from autofix_backward.facts.values import Value
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.queries import gaps
from autofix_backward.queries.cut.idle import Gradients
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee

_HANDING_OVER = ("parameters", "named_parameters", "add_param_group")


class Strays:
    def __init__(self, run: Run, paths: Sequence[Run]) -> None:
        self.run = run
        self._paths = paths
        self.gradients = Gradients(run)

    @cached_property
    def held(self) -> dict[Value, set[Leaf]]:
        """By each optimizer whose parameters are all in sight."""
        found: dict[Value, set[Leaf]] = {}
        hidden = set()
        for group in self.run.trace.parameter_groups:
            found.setdefault(group.optimizer, set()).update(
                x.leaf for x, _ in group.tensors if x.leaf
            )
            if any(isinstance(x, Unknown) and not x.leaf for x, _ in group.tensors):
                hidden.add(group.optimizer)
        return {optimizer: leaves for optimizer, leaves in found.items() if optimizer not in hidden}

    @cached_property
    def steps(self) -> list[Update]:
        return [each for each in self.run.history.events(Update) if each.optimizer in self.held]

    def reached(self, backward: Backward) -> set[Leaf]:
        return self.run.lifetimes.leaves_of(backward) if backward.inputs is None else set()

    @cached_property
    def leaves(self) -> dict[Leaf, Backward]:
        """Each with the first backward that reaches it. None where an optimizer is out of sight."""
        run = self.run
        if run.trace.gave_up or self._has_hidden_optimizer():
            return {}
        elsewhere = {
            x.name for path in self._paths if path is not run for x in Gradients(path).updated
        }
        found: dict[Leaf, Backward] = {}
        for backward in run.lifetimes.backwards:
            for leaf in self.reached(backward):
                used = self.gradients.updated if leaf.is_parameter else self.gradients.wanted
                if leaf.is_known and not used & {leaf, leaf.part_of} and leaf.name not in elsewhere:
                    found.setdefault(leaf, backward)
        return found

    def _has_hidden_optimizer(self) -> bool:
        """A scheduler is stepped too, but clears no gradients."""
        run = self.run
        zeroers = {each.by for each in run.history.events(Zeroing)}
        blind = {x.optimizer for x in run.history.events(Update) if x.leaves is None}
        may_be_extended = run.start != MAIN and any(
            "add_param_group" in x.source.text for x in run.modules
        )
        is_partly_seen = any(x.optimizer not in self.held for x in run.trace.parameter_groups)
        return may_be_extended or is_partly_seen or bool(blind & zeroers - self.held.keys())

    def step_after(self, backward: Backward, holding: Collection[Leaf]) -> Update | None:
        """The next one of an optimizer that has one of those weights, if any are given."""
        for step in self.steps:
            if step.time > backward.time and step.optimizer:
                if not holding or not self.held[step.optimizer].isdisjoint(holding):
                    return step
        return None

    def may_be_handed_over(self, leaves: Collection[Leaf]) -> bool:
        """To an optimizer, by code that no path follows."""
        for gap in gaps.unfollowed(self.run, self._paths):
            if isinstance(gap.site, ast.stmt) and gap.execution.syntax is not gap.site:
                is_able = any(
                    callee(each) in _HANDING_OVER for each in ast.walk(gap.execution.syntax)
                )
            else:
                given = {each.leaf for value in gap.values for each in tensors_in(value)}
                is_able = not given.isdisjoint(leaves) or not gaps.within_reach(
                    self.run, gap.values, gap.time
                ).isdisjoint(self.held)
            if is_able and not gaps.leaves_within(
                self.run, gap.values, gap.execution.end
            ).isdisjoint(leaves):
                return True
        return False
