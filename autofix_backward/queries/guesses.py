"""Guesses which of the callees that cannot be read make graphs, and which pass them on.

A guess only decides what is looked at. What a finding rests on is worked out in `premises`.
"""

from __future__ import annotations

from collections.abc import Iterable

from autofix_backward.facts.events import Update
from autofix_backward.facts.graph import (
    LAYER,
    LOSS,
    UNSEEN,
    Backward,
    Leaf,
    Node,
    Unknown,
    ancestors,
)
from autofix_backward.facts.trace import Trace
from autofix_backward.facts.values import Value


class Guesses:
    """With `tries_weak`, each callee is tried as a model: a crash shows that some link exists."""

    def __init__(self, trace: Trace, tries_weak: bool) -> None:
        self._trace = trace
        self.models: set[Unknown] = set()
        self.weak: set[Unknown] = set()  # The models for which the source gives little reason.
        self._losses: set[Unknown] = set()
        unread = [(x, x.callee) for x in trace.nodes if x.callee and not x.callee.is_model]
        if not unread:
            return
        backwards = [event for event in trace.events if isinstance(event, Backward)]
        for backward in backwards:
            self._find_model(backward)
        if cells := [(node, callee) for node, callee in unread if fed_back(node)]:
            trained = behind_roots(backwards)
            self.models.update(callee for node, callee in cells if node in trained)
        self.models |= self._generators()
        if tries_weak:
            self.weak |= {callee for _, callee in unread} - self.models
            self.models |= self.weak

    def is_model(self, callee: Unknown) -> bool:
        return callee.is_model or callee in self.models

    def leaves(self, nodes: Iterable[Node]) -> set[Leaf]:
        models = self.models
        return {x for node in nodes for x in node.leaves if x.is_known or x.model in models}

    def _counts(self, callee: Unknown) -> bool:
        return callee.is_layer or callee in self._losses or self.is_model(callee)

    def real_nodes(self) -> set[Node]:
        """The nodes that a real run has too, if the guesses are right."""
        real: set[Node] = set()
        for node in self._trace.nodes:
            if node.callee is not None and not self._counts(node.callee):
                continue
            for _, parent in node.parents:
                if parent in real:
                    real.add(node)
                    break
            else:
                is_unseen = node.operation == UNSEEN and node.callee and self.is_model(node.callee)
                if is_unseen or self.leaves([node]):
                    real.add(node)
        return real

    def _find_model(self, backward: Backward) -> None:
        """Something made the graph: the first call below the loss, if nothing else did."""
        candidates: list[tuple[Node, Node | None]] = []
        has_model = False
        seen: set[tuple[Node, bool]] = set()  # Data may reach the root through a call and past it.
        pending: list[tuple[Node, Node | None]] = [(x, None) for _, x in reversed(backward.roots)]
        while pending:
            node, loss = pending.pop()
            if (node, loss is None) in seen:
                continue
            seen.add((node, loss is None))
            callee = node.callee
            has_model = has_model or bool(node.leaves and self.leaves([node]))
            if callee is None and node.operation == LAYER:
                continue
            if callee is not None:
                if self.is_model(callee):
                    has_model = True
                    continue
                if loss is None and node.may_be_loss and node.parents and not _is_of_a_model(node):
                    self._losses.add(callee)
                    loss = node
                else:
                    is_data = loss is not None and not _may_be_the_model(node, loss)
                    candidates.append((loss, None) if loss and is_data else (node, loss))
                    if not callee.is_layer:
                        continue
            for tensor, parent in reversed(node.parents):
                # What was prepared before the loop, and is a criterion's target, is data.
                is_target = node.operation == LOSS and tensor is not node.operands[0]
                is_target = is_target and not parent.reaches_weights
                if not (is_target and _is_prepared(backward, parent)):
                    pending.append((parent, loss))
        passes = [each.start for each in backward.execution.passes()]
        for node, _ in candidates:  # `loss = compute_loss(model)`
            if node.callee and (not passes or node.time > passes[0]) and self.leaves([node]):
                self._losses.add(node.callee)
        if candidates and not has_model:
            candidates = [each for each in candidates if _is_of_a_model(each[0])] or candidates
            node, loss = max(candidates, key=lambda x: sum(x[0].time > start for start in passes))
            assert node.callee
            if stands_in(self._trace, backward, node):
                return
            self.models.add(node.callee)
            if loss and passes and node.time < passes[0]:
                self.weak.add(node.callee)  # It may as well prepare the data for several steps.

    def _generators(self) -> set[Unknown]:
        """Two optimizers step after backwards through the same models: one owns what feeds them."""
        found: set[Unknown] = set()
        earlier: tuple[set[Node], Value | None] | None = None
        reached: set[Node] = set()
        for event in self._trace.events:
            if isinstance(event, Backward):
                reached |= behind_roots([event])
            elif isinstance(event, Update) and event.leaves is None and reached:
                if earlier and earlier[1] is not event.optimizer:
                    start = next((each.start for each in event.execution.passes()), 0)
                    found.update(self._feeding(earlier[0], reached, start))
                earlier, reached = (reached, event.optimizer), set()
        return found

    def _feeding(self, first: set[Node], second: set[Node], step_start: int) -> list[Unknown]:
        both, own = first & second, second - first
        has_other = any(node.callee and not self._counts(node.callee) for node in own)
        if has_other or self.leaves(both) or not self.leaves(second) <= self.leaves(first):
            return []
        fed = (parent for node in own for _, parent in node.parents if parent in both)
        # What outlasts a step is its source of data.
        return [node.callee for node in fed if node.callee and node.time > step_start]


def behind_roots(backwards: Iterable[Backward]) -> set[Node]:
    """Whatever is guessed of them."""
    return ancestors(root for each in backwards for _, root in each.roots)


def _is_of_a_model(node: Node) -> bool:
    """`critic.act(inputs)`, where `critic` has parameters."""
    return bool(node.callee and node.callee.owner and node.callee.owner.is_model)


def _is_prepared(backward: Backward, node: Node) -> bool:
    """The calls behind it were made before the step."""
    step = backward.execution.innermost_pass
    return step is not None and all(x.time < step.start for x in ancestors([node]) if x.callee)


def stands_in(trace: Trace, backward: Backward, node: Node) -> bool:
    """The run has lost the forward, and this older call is only what is left of the loss."""
    if not (node.callee and _is_prepared(backward, node)):
        return False
    later = (x for x in trace.events if isinstance(x, Update) and x.time > backward.time)
    step = next((each for each in later if each.optimizer), None)
    return step is not None and misses(step, [backward])


def misses(step: Update, backwards: Iterable[Backward]) -> bool:
    """Its weights are in sight, and these give none of them a gradient."""
    nodes = behind_roots(backwards)
    reached = {x for node in nodes for leaf in node.leaves for x in (leaf, leaf.part_of)}
    return bool(step.leaves) and reached.isdisjoint(step.leaves or ())


def _may_be_the_model(node: Node, loss: Node) -> bool:
    """Otherwise the call above it is the model, and this one only prepares its data."""
    loops = loss.execution.passes()
    is_method = node.callee is not None and node.callee.owner is not None
    return not is_method and (not loops or node.time > loops[-1].start)


def fed_back(node: Node) -> list[int]:
    """The positions at which it is given its own earlier result as state: `h = cell(x, h)`."""
    earlier = [x for x, parent in node.parents if parent.site is node.site and parent.callee]
    return [position for position, x in enumerate(node.operands) if position and x in earlier]
