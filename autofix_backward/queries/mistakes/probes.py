"""A backward that is made for an input's gradient, and may not be meant to train."""

from __future__ import annotations

from typing import NamedTuple

from autofix_backward.facts.events import GradientRead
from autofix_backward.facts.graph import Backward
from autofix_backward.queries.derivatives import is_criterion
from autofix_backward.queries.effects import gradients
from autofix_backward.queries.mistakes.orphans import flows_into
from autofix_backward.queries.reuse import ReuseEvidence


class Probe(NamedTuple):
    backward: Backward
    is_used: bool  # A later loss is computed from that gradient, which has no graph.


def first(evidence: ReuseEvidence) -> Probe | None:
    """One that is not shown to be harmless: a loss, or one whose gradient no step applies."""
    run, lifetimes, ownership = evidence.run, evidence.lifetimes, evidence.ownership
    last = evidence.backwards[-1]
    for backward in (each for each in evidence.backwards if not each.returns):
        reached = evidence.lifetimes.leaves_of(backward)
        stepped = reached & ownership.updates.keys()
        reads = [
            each
            for each in run.history.events(GradientRead, backward.time)
            if each.leaf in reached - stepped or each.node in lifetimes.executed[backward]
        ]
        if not stepped or not (reads or gradients.hooks(evidence.paths)):
            continue
        later = [node for node in lifetimes.executed[last] if node.time > backward.time]
        is_used = any(
            any(each.execution.covers(node.time) for node in later)
            or flows_into(run, each.execution, later)
            for each in reads
        )
        is_meant = all(is_criterion(root) for _, root in backward.roots)
        if is_used or (ownership.is_used(backward, stepped) and not is_meant):
            return Probe(backward, is_used)
    return None
