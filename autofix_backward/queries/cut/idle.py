"""Leaves that get a gradient which nothing uses, and the cuts that they hide."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from autofix_backward.facts.events import GradientRead, Update
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward, Leaf, Node, Tensor, ancestors
from autofix_backward.queries import gaps
from autofix_backward.queries.cut.losses import Severed, intended, is_explicit, severed
from autofix_backward.queries.cut.trail import WRAPPING, Trail, maker, weights_lost
from autofix_backward.queries.guesses import behind_roots
from autofix_backward.queries.run import Run
from autofix_backward.syntax.calls import callee


class Gradients:
    """Who gets a gradient in a run, and who is wanted for one."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @cached_property
    def reached(self) -> set[Leaf]:
        nodes = behind_roots(self._run.lifetimes.backwards)
        return {leaf for node in nodes for leaf in node.leaves}

    @cached_property
    def updated(self) -> set[Leaf]:
        """An optimizer holds them, they are changed in training, or their derivative is taken."""
        backwards = self._run.lifetimes.backwards
        tensors = [x for group in self._run.trace.parameter_groups for x, _ in group.tensors]
        tensors += [x for each in backwards for x, _ in each.inputs or ()]
        found, latest = {x.leaf for x in tensors if x.leaf}, 0
        for event in self._run.trace.events:
            if isinstance(event, Backward):
                latest = event.time
            elif isinstance(event, Update) and latest:
                # To fill a layer that is newer than the last backward is to initialise it.
                found.update(
                    x for x in event.leaves or () if not x.layer or x.made_in.start < latest
                )
        return found

    @cached_property
    def wanted(self) -> set[Leaf]:
        """Those, and the ones whose gradient is read or given to a hook."""
        found: list[Leaf | None] = [
            receiver.leaf
            for _, call, receiver in self._run.trace.calls
            if isinstance(receiver, Tensor) and receiver.leaf and callee(call).endswith("_hook")
        ]
        found += [each.leaf for each in self._run.history.events(GradientRead)]
        return self.updated.union(filter(None, found))

    def is_idle(self, leaf: Leaf) -> bool:
        """It is no weight of a model, and nothing wants its gradient."""
        return not (leaf.layer or leaf.model or leaf in self.wanted or leaf.unregistered_in)

    def is_dead(self, tensor: Tensor, node: Node | None) -> bool:
        """No gradient that goes into it arrives anywhere."""
        if node is None:
            return not (tensor.leaf and tensor.leaf.requires_grad) or self.is_idle(tensor.leaf)
        nodes = ancestors([node])
        return not any(x.callee or x.foreign for x in nodes) and all(
            self.is_idle(leaf) for each in nodes for leaf in each.leaves
        )


def graphless_operands(nodes: Iterable[Node]) -> Iterator[tuple[Tensor, int]]:
    for node in sorted(nodes, key=lambda each: each.time):
        live = [tensor for tensor, _ in node.parents]
        for each in node.operands:
            if each not in live and maker(each, node.time):
                yield each, node.time


def hidden_cuts(run: Run) -> Iterator[Severed]:
    """The backward runs, but the stepped weights behind a cut never get a gradient."""
    gradients, seen = Gradients(run), set()
    for backward in run.lifetimes.backwards:
        if backward.inputs is not None or backward.place in seen:
            continue
        seen.add(backward.place)
        roots = dict(backward.roots)
        leaves = [x for x in backward.outputs if x not in roots and x.leaf and x.leaf.requires_grad]
        wanted = intended(run, backward)
        if wanted is None or not (roots or leaves):
            continue
        nodes = ancestors(roots.values())
        ends = [*graphless_operands(nodes), *((each, backward.time) for each in leaves)]
        is_dead = all(gradients.is_dead(each, roots.get(each)) for each in backward.outputs)
        if not is_dead:
            wanted -= gradients.reached | {each.part_of for each in gradients.reached}
        ends = [each for each in ends if gradients.is_dead(each[0], None)]
        found = severed(run, backward, Trail(ends), wanted) if wanted else None
        if found and not is_dead:
            found = _rebuilt(found, nodes)
        if (
            found
            and not _rebinds(found)
            and not _escapes(run, backward, [each for each, _ in ends if each.leaf])
        ):
            yield found


def _rebuilt(found: Severed, nodes: set[Node]) -> Severed | None:
    """Where other weights do learn, only a new tensor is no deliberate stop: `torch.tensor(h)`."""
    trail = found.trail
    if not all(is_explicit(x) and x.grad_enabled and x in trail.passable for x in found.cuts):
        return None
    leaves = {leaf for node in nodes for leaf in node.leaves}
    cuts = [
        cut
        for cut in found.cuts
        if cut.operation in WRAPPING
        or any(x.result.leaf in leaves or x.operation == "from_numpy" for x in trail.route([cut]))
    ]
    if not cuts:
        return None
    # What feeds no layer, and is no operation's first operand, is a target or a factor.
    fed = {x for node in nodes for x in (node.operands if node.leaves else node.operands[:1])}
    return (
        None if fed.isdisjoint(x.result for x in trail.route(cuts)) else found._replace(cuts=cuts)
    )


def _rebinds(found: Severed) -> bool:
    """The new leaf takes the place of the weight that it is made from."""
    cut, history = found.cuts[0], found.run.history
    stores = (x for x in found.run.trace.stores if x.execution is cut.execution)
    old = (history.held(x.holder, cut.time).get(x.key) for x in stores)
    return any(isinstance(x, Tensor) and x.leaf in weights_lost(cut) for x in old)


def _escapes(run: Run, backward: Backward, leaves: Sequence[Tensor]) -> bool:
    """Code out of sight gets a new leaf afterwards, and may pass its gradient on."""
    inner = [each for each in leaves if each not in backward.outputs]
    until = next((x.time for x in run.history.events(Update, backward.time)), backward.time)
    return bool(gaps.reaching(run, inner, backward.time, until))


def disguise(found: Severed) -> Execution | None:
    """The statement that makes the leaf which the backward reaches."""
    gradients = Gradients(found.run)
    nodes = found.run.lifetimes.graph_of(found.backward)
    leaves = [x.leaf for x in found.backward.outputs] + [x for node in nodes for x in node.leaves]
    made = [each.made_in for each in leaves if each and gradients.is_idle(each)]
    return max(made, key=lambda each: each.start, default=None)
