"""A value that micro-batches share. They exist to save memory, so no graph of theirs may stay."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix_backward.facts.events import Load
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import LAYER, LOSS, Node, Tensor
from autofix_backward.facts.scopes import Scope
from autofix_backward.queries.derivatives import is_model
from autofix_backward.queries.effects import blocks
from autofix_backward.queries.places import locate, torch_name, unused_name, walk
from autofix_backward.queries.reuse import ReuseEvidence, entries
from autofix_backward.repairs import weights
from autofix_backward.repairs.backwards import together
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Obligation, Repair, listing, replacing


def loop_of(evidence: ReuseEvidence) -> Execution | None:
    """A loop that only gathers gradients, and runs the same weights on new data in each pass."""
    loop = together.loop_of(evidence)
    if loop is None or loop.covers(evidence.origin.time) or not together.are_alone(evidence):
        return None
    if any(each.returns or each.inputs is not None for each in evidence.backwards):
        return None
    executed = evidence.lifetimes.executed
    own = [[x for x in executed[each] if loop.covers(x.time)] for each in evidence.backwards]
    are_heads = len({frozenset(evidence.lifetimes.leaves(nodes)) for nodes in own}) > 1
    return loop if not are_heads and any(_takes_memory(evidence, node) for node in own[0]) else None


def _takes_memory(evidence: ReuseEvidence, node: Node) -> bool:
    if node.operation == LAYER:
        return is_model(evidence.run, node)
    return node.saves and node.operation != LOSS and len(node.operands) > len(node.parents)


def repairs(evidence: ReuseEvidence, loop: Execution) -> Iterator[Repair]:
    """The passes gather their gradient in a detached copy, which one backward then passes on."""
    assert isinstance(loop.syntax, ast.For)
    loads = _entrances(evidence, loop)
    names = sorted({str(load.key) for load in loads})
    source = loop.source
    reads = [x for x in walk([loop.syntax]) if isinstance(x, ast.Name) and x.id in names]
    if not names or any(not isinstance(each.ctx, ast.Load) for each in reads):
        return
    if any(each.framework for each in evidence.backwards) or (names[1:] and not torch_name(loop)):
        return  # A framework wants to make every backward call itself.
    copies = {name: unused_name(source, f"detached_{name}") for name in names}
    above = InsertionPoint(loop, "before")
    plans = [above.inserting(f"{copies[x]} = {x}.detach().requires_grad_()") for x in names]
    plans += [replacing(locate(loop, each), copies[each.id]) for each in reads]
    gradients = ", ".join(f"{copy}.grad" for copy in copies.values())
    call = f"{names[0]}.backward({gradients})"
    if names[1:]:
        call = f"{torch_name(loop)}.autograd.backward([{', '.join(names)}], [{gradients}])"
    plans.append(InsertionPoint(loop, "after").inserting(call))
    shown = listing(names)
    needed = [each.execution for each in evidence.backwards]
    needed += [each.execution for each in loads if each.execution is not loop]
    statements = (blocks.statement_in(loop.frame, each) for each in needed)
    always = all(each and blocks.runs_in_every_pass(loop, each) for each in statements)
    yield Repair(
        f"give the loop a detached copy of {shown}, and pass the gradient on afterwards",
        "the gradients are the same, and each micro-batch's graph is freed at once",
        plans,
        [
            Obligation(
                always and blocks.has_a_pass(loop),
                f"the loop always gives {shown} a gradient, and runs to its end",
            ),
            Obligation(_always_have_graphs(evidence, loop, names), f"{shown} always requires grad"),
            together.leaves_gradients_alone(evidence, loop.start, loop.end),
            together.has_no_hooks(evidence),
            weights.unchanged(evidence),
            together.keeps_what_is_saved(evidence),
        ],
        lambda each, node: each.site is evidence.backward.site and _is_shared(evidence, loop, node),
    )


def _is_shared(evidence: ReuseEvidence, loop: Execution, node: Node) -> bool:
    """One backward now goes through it, in place of one for each pass."""
    return not any(each.covers(node.time) for each in evidence.history.executions(loop.syntax))


def _entrances(evidence: ReuseEvidence, loop: Execution) -> list[Load]:
    """The reads of plain variables by which the earlier graph enters the loop; or none."""
    found = []
    for backward in evidence.backwards:
        graph = evidence.lifetimes.executed[backward]
        old = {node for node in graph if node.time < loop.start}
        for use in entries(backward, set(graph) - old, old):
            inside = [hop.load for hop in evidence.route(use) if loop.covers(hop.load.time)]
            load = inside[-1] if inside else None
            if not (load and load.execution.frame is loop.frame and load.value is use.tensor):
                return []
            if not (isinstance(load.holder, Scope) and isinstance(load.expression, ast.Name)):
                return []
            operands = use.consumer.operands if use.consumer else ()
            if type(load.value) is not Tensor and load.value not in operands:
                return []
            found.append(load)
    return found


def _always_have_graphs(evidence: ReuseEvidence, loop: Execution, names: list[str]) -> bool:
    """A backward from a value without one raises. Whatever is open about it is a tensor's use."""
    for run in evidence.paths:
        for execution in run.history.executions(loop.syntax):
            for name in names:
                held = run.history.variable(execution.frame, name, execution.start)
                if not (held and isinstance(held[1], Tensor) and held[1].node):
                    return False
    return True
