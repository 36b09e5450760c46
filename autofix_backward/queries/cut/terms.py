"""Terms of a loss that add to its value, and nothing to its gradient."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix_backward.facts.graph import (
    LAYER,
    LOSS,
    Backward,
    Computation,
    Node,
    Tensor,
    ancestors,
)
from autofix_backward.libraries.torch.operations import REDUCTIONS
from autofix_backward.queries.cut.idle import Gradients, graphless_operands
from autofix_backward.queries.cut.losses import Severed, intended, severed
from autofix_backward.queries.cut.trail import Trail
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.running import LINEAR
from autofix_backward.syntax.flow import reachable

_SUMS = ("add", "sub")
_SCALING = (*_SUMS, "mul", "div", "neg")


class DeadTerm(NamedTuple):
    addition: Node
    found: Severed


def _additions(backward: Backward) -> list[Node]:
    """Those of whose result the loss is a multiple, plus other terms."""

    def parts(node: Node) -> list[Node]:
        is_product = node.operation in ("mul", "div") and (
            len(node.parents) > 1
            or any(type(x) is Tensor and not x.scalar and not x.node for x in node.operands)
        )
        return [x for _, x in node.parents] if node.operation in LINEAR and not is_product else []

    found = reachable((node for _, node in backward.roots), parts)
    return sorted((x for x in found if x.operation in _SUMS), key=lambda each: each.time)


def dead_terms(run: Run) -> Iterator[DeadTerm]:
    gradients, seen = Gradients(run), set()
    for backward in run.lifetimes.backwards:
        wanted = intended(run, backward) if backward.inputs is None else None
        terms = []
        for node in _additions(backward) if wanted else ():
            ends = _dead_ends(gradients, node)
            if ends and (found := severed(run, backward, Trail(ends), wanted)):
                terms.append(DeadTerm(node, found))
        # `loss - loss.detach() + value` has one's gradient and the other's value on purpose.
        if any(x.addition.operation == "sub" and _is_a_copy(x.found) for x in terms):
            continue
        for term in terms:
            if term.addition.site not in seen and not gradients.is_dead(Tensor(), term.addition):
                seen.add(term.addition.site)
                if _is_a_loss(term) and not (_is_a_copy(term.found) or _is_of_a_target(term.found)):
                    yield term


def _dead_ends(gradients: Gradients, node: Node) -> list[tuple[Tensor, int]]:
    ends = [each for each in graphless_operands([node]) if gradients.is_dead(each[0], None)]
    for tensor, parent in node.parents:
        if not parent.callee and gradients.is_dead(tensor, parent):
            ends += graphless_operands(ancestors([parent]))
    return ends


def _is_a_loss(term: DeadTerm) -> bool:
    """Both sides are reduced, and it belongs to this step: it is no baseline."""
    addition, found = term
    earlier = found.run.history.events(Backward, until=addition.time)
    since = max((x.time for x in earlier if x.site is found.backward.site), default=0)
    steps = _scaled(found.trail)
    return (
        all(each.time > since for each in found.cuts)
        and all(_is_reduced(parent) for _, parent in addition.parents)
        and (any(map(_reduces, steps)) or any(map(_is_reduced, _lost(steps))))
    )


def _is_a_copy(found: Severed) -> bool:
    """Of a loss that does get its gradient."""
    nodes = (x for node in _lost(_scaled(found.trail)) for x in _unscaled(node))
    return any(each in found.run.lifetimes.reached_by and _is_reduced(each) for each in nodes)


def _is_of_a_target(found: Severed) -> bool:
    """Another term needs the cut value: a divergence has the entropy of its target."""
    lifetimes, trail = found.run.lifetimes, found.trail
    scaled = {each.result for each in _scaled(trail)}
    values = {each.result for each in trail.route(found.cuts)} - scaled
    return any(
        node.parents and not values.isdisjoint(node.operands)
        for node in lifetimes.executed[found.backward]
    )


def _lost(steps: set[Computation]) -> list[Node]:
    return [node for each in steps for _, node in each.lost if node]


def _scaled(trail: Trail) -> set[Computation]:
    """From the term back to the reductions or cuts that it is a multiple of."""
    return reachable(trail.last, lambda step: () if _reduces(step) else trail.inputs[step])


def _unscaled(node: Node) -> set[Node]:
    return reachable([node], lambda x: [y for _, y in x.parents if x.operation in _SCALING])


def _reduces(step: Node | Computation) -> bool:
    return step.operation == LOSS or step.operation in REDUCTIONS


def _is_reduced(node: Node) -> bool:
    """A reduction lies between it and each layer. So does what is called as a loss is."""

    def is_end(each: Node) -> bool:
        return _reduces(each) or each.may_be_loss

    found = reachable([node], lambda x: () if is_end(x) else [parent for _, parent in x.parents])
    return any(map(is_end, found)) and not any(
        x.operation == LAYER and not is_end(x) for x in found
    )


def is_ever_alive(term: DeadTerm, paths: Sequence[Run]) -> bool:
    """On another path or in another pass, that addition has one more operand with a gradient."""
    addition = term.addition

    def live(run: Run, node: Node) -> int:
        gradients = Gradients(run)
        return sum(not gradients.is_dead(*each) for each in node.parents)

    own = live(term.found.run, addition)
    is_total = any(x.site is addition.site for x in ancestors([addition]) - {addition})
    others = ((run, x) for run in paths for x in run.trace.nodes if x.site is addition.site)
    return not is_total and any(len(x.parents) > own and live(run, x) > own for run, x in others)
