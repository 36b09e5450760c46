"""Follows values that have no graph back to the operations that dropped it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from autofix_backward.facts.graph import (
    ASKS,
    FOREIGN,
    LOSS,
    STATE,
    Computation,
    Leaf,
    Tensor,
    Unknown,
    ancestors,
)
from autofix_backward.libraries.torch.dtypes import GIVE_INTEGERS
from autofix_backward.syntax.flow import reachable

_DETACHING = frozenset({"detach", "detach_", "data"})
TO_NUMBER = frozenset({"item", "float"})
EXPORTING = frozenset({"numpy", "tolist"})
WRAPPING = frozenset(
    "tensor new_tensor as_tensor asarray from_numpy Tensor Variable Parameter".split()
)
REMOVABLE = _DETACHING | TO_NUMBER | EXPORTING | WRAPPING | {ASKS}
# These have no derivative.
FLAT = GIVE_INTEGERS | {FOREIGN, STATE, *"floordiv floor_divide sample to type type_as".split()}


def maker(tensor: Tensor, time: int) -> Computation | None:
    """What gave it the value that it has at that time."""
    found = next((each for each in reversed(tensor.computed) if each.time < time), None)
    owner = tensor.owner if isinstance(tensor, Unknown) else None
    return found or (maker(owner, time) if owner else None)


def weights_lost(step: Computation) -> set[Leaf]:
    nodes = ancestors(node for _, node in step.lost if node)
    own = {tensor.leaf for tensor, node in step.lost if tensor.leaf and not node}
    return {x for x in own.union(*(node.leaves for node in nodes)) if x.is_known}


class Trail:
    """The operations behind some tensors, each given with the time of its use."""

    def __init__(self, ends: Iterable[tuple[Tensor, int]]) -> None:
        self.last: set[Computation] = set()
        self.inputs: dict[Computation, list[Computation]] = {}
        self.users: dict[Computation, list[Computation]] = defaultdict(list)
        self.sources: list[tuple[Tensor, Computation | None]] = []  # Each with what uses it.
        pending: list[tuple[Tensor, int, Computation | None]] = [(*each, None) for each in ends]
        for tensor, time, user in pending:
            step = maker(tensor, time)
            if step is None:
                self.sources.append((tensor, user))
                continue
            if user is None:
                self.last.add(step)
            else:
                self.users[step].append(user)
                self.inputs[user].append(step)
            if step not in self.inputs:
                self.inputs[step] = []
                live = [each for each, _ in step.lost]
                pending += [(x, step.time, step) for x in step.operands if x not in live]

    @cached_property
    def cuts(self) -> list[Computation]:
        """Those at which a graph or a weight was dropped, in order."""
        return sorted((x for x in self.inputs if x.lost), key=lambda each: each.time)

    @cached_property
    def passable(self) -> set[Computation]:
        """Those from which a gradient would reach an end, but for cuts that can be taken out."""
        last = filter(self._passes, self.last)
        return reachable(last, lambda step: filter(self._passes, self.inputs[step]))

    def _passes(self, step: Computation) -> bool:
        if step.operation in EXPORTING:
            return all(each.operation in WRAPPING for each in self.users[step])
        return step.operation not in FLAT

    def route(self, cuts: Iterable[Computation]) -> list[Computation]:
        """These, and all that a gradient would pass on its way to them."""
        found = reachable(cuts, lambda step: self.passable.intersection(self.users[step]))
        return sorted(found, key=lambda each: each.time)

    def obstacle(self, cut: Computation) -> Computation:
        """The first operation from there on that no gradient can pass."""
        later = sorted(reachable([cut], self.users.__getitem__), key=lambda each: each.time)
        flat = (each for each in later if each.operation in FLAT)
        return next(flat, None) or next((x for x in later if not self._passes(x)), cut)

    @cached_property
    def predictions(self) -> set[Computation]:
        """Those that do not only make the target of a loss."""

        def inputs(step: Computation) -> Iterator[Computation]:
            if step.operation != LOSS:
                yield from self.inputs[step]
            elif step.operands and (first := maker(step.operands[0], step.time)) in self.inputs:
                yield from filter(None, [first])

        return reachable(self.last, inputs)

    @property
    def values(self) -> set[Tensor]:
        return {each.result for each in self.inputs}
