"""Replaces several backward calls by one on the sum of their losses."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Backward
from autofix_backward.queries.effects import blocks, gradients, overwrites
from autofix_backward.queries.mistakes.retention import FLAG
from autofix_backward.queries.places import is_same, keyword, locate, unused_name, walk
from autofix_backward.queries.reuse import ReuseEvidence, backward_location
from autofix_backward.repairs.backwards import together
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import (
    Draft,
    Obligation,
    Repair,
    deleting,
    replacing,
    spliced,
)
from autofix_backward.syntax.calls import callee
from autofix_codemods.plans import Insert


def repairs(evidence: ReuseEvidence) -> Iterator[Repair]:
    """Only a sum that is proved: retaining the graph does the same, and asks for less."""
    group = evidence.backwards
    if not together.are_alone(evidence) or not all(map(_objective, group)):
        return
    if gradients.may_have_hooked(evidence.run, evidence.leaves, group[-1].time):
        return
    is_loop = len({each.site for each in group}) == 1
    plans, owed = _over_loop(evidence, group[0]) if is_loop else _in_block(evidence, group)
    meaning = "the gradients are the same as those of the separate calls"
    if plans:
        owed += [together.has_no_hooks(evidence), together.all_train(evidence)]
        repair = Repair("sum the losses, and call backward once", meaning, plans, owed)
        if repair.is_proved:
            yield repair


def _objective(backward: Backward) -> ast.expr | None:
    """`loss` in `loss.backward()`, `scaler.scale(loss).backward()` or `x.backward(loss)`."""
    call = backward.site
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    if not blocks.stands_alone(backward) or backward.returns:
        return None
    if any(each.arg != FLAG for each in call.keywords):
        return None
    if backward.framework:
        return call.args[0] if len(call.args) == 1 else None
    receiver = call.func.value
    if isinstance(receiver, ast.Call) and callee(receiver) == "scale" and receiver.args:
        receiver = receiver.args[0]
    return None if call.args else receiver


def _call_on(backward: Backward, objective: str) -> str:
    """The call's text with another objective."""
    old = _objective(backward)
    assert old
    return spliced(backward_location(backward), {old: objective})


def _writes_nothing(evidence: ReuseEvidence, since: int, until: int) -> Obligation:
    """A backward that waits needs the tensors that its forward saved as they were."""
    is_proved = not any(overwrites.between(evidence.run, since, until))
    return Obligation(is_proved, "no tensor is changed in place before the one backward")


def _in_block(evidence: ReuseEvidence, group: Sequence[Backward]) -> Draft:
    first, last = group[0], group[-1]
    terms = [locate(each.execution, _objective(each)) for each in group]
    receivers = {_call_on(each, "").partition(".backward")[0] for each in group}
    code = blocks.statements_from(first.execution, last.execution)
    is_one_block = all(each.execution.parent is last.execution.parent for each in group)
    if len(receivers) > 1 or not code or not is_one_block:
        return [], []
    if not all(isinstance(term.syntax, ast.Name) for term in terms[:-1]):
        return [], []
    total = " + ".join(term.text for term in terms[:-1])
    owed = [
        Obligation(blocks.runs_through(last.execution.frame, code), "the last call always runs"),
        Obligation(
            all(_keeps_its_value(evidence, each, code) for each in group[:-1]),
            f"`{total}` has the same value at the last call",
        ),
        together.leaves_gradients_alone(evidence, first.execution.end, last.execution.end),
        _writes_nothing(evidence, first.execution.end, last.execution.end),
    ]
    final = terms[-1].text if isinstance(terms[-1].syntax, ast.Name) else f"({terms[-1].text})"
    plans = [deleting(each.execution) for each in group[:-1]]
    return [*plans, replacing(terms[-1], f"{total} + {final}")], owed


def _keeps_its_value(evidence: ReuseEvidence, backward: Backward, code: list[ast.stmt]) -> bool:
    name, end = getattr(_objective(backward), "id", ""), evidence.backwards[-1].time
    later = walk(list(dropwhile(lambda each: each is not backward.execution.syntax, code)))
    if any(isinstance(x, ast.Name) and x.id == name and type(x.ctx) is not ast.Load for x in later):
        return False
    frame = backward.execution.frame
    then, now = (evidence.history.variable(frame, name, time) for time in (backward.time, end))
    return then is not None and then == now


def _are_yielded_by_heads(evidence: ReuseEvidence, loop: Execution) -> bool:
    """A generator does not tell which loss is its last, so no call could free the graph.

    With weights of its own behind each loss, the sum grows with the model and not with the data.
    """
    heads = [evidence.lifetimes.leaves(evidence.own_nodes(x)) for x in evidence.backwards]
    are_apart = all(a - b and b - a for a, b in pairwise(heads))
    return loop.covers(evidence.origin.time) and are_apart


def _over_loop(evidence: ReuseEvidence, backward: Backward) -> Draft:
    loop, statement = together.loop_of(evidence), backward.execution.syntax
    if loop is None or not isinstance(loop.syntax, ast.For) or statement not in loop.syntax.body:
        return [], []
    if keyword(backward.site, FLAG) or not isinstance(statement, ast.stmt):
        return [], []
    may_be_empty = not blocks.has_a_pass(loop)
    has_a_term = blocks.runs_in_every_pass(loop, statement) and (
        not may_be_empty or _are_yielded_by_heads(evidence, loop)
    )
    owed = [
        Obligation(has_a_term, "the loop has at least one loss, and runs to its end"),
        together.leaves_gradients_alone(evidence, loop.start, loop.end),
        _writes_nothing(evidence, loop.start, loop.end),
    ]
    source, term = loop.source, locate(backward.execution, _objective(backward))
    after = InsertionPoint(loop, "after")
    if may_be_empty:
        name = unused_name(source, "losses", "loss_terms")
        return [
            InsertionPoint(loop, "before").inserting(f"{name} = []"),
            replacing(backward_location(backward), f"{name}.append({term.text})"),
            (source, Insert(after.anchor, _call_on(backward, f"sum({name})"), test=name)),
        ], owed
    if len(loop.syntax.body) == 1 and is_same(term.syntax, loop.syntax.target):
        names = (x for x in ast.walk(source.tree) if is_same(x, loop.syntax.target))
        if all(x in set(ast.walk(loop.syntax)) for x in names):
            call = _call_on(backward, f"sum({locate(loop, loop.syntax.iter).text})")
            return [after.inserting(call), deleting(loop)], owed
    name = unused_name(source, "total_loss", "summed_loss")
    added = f"({term.text})" if isinstance(term.syntax, ast.IfExp | ast.BoolOp) else term.text
    return [
        InsertionPoint(loop, "before").inserting(f"{name} = 0"),
        InsertionPoint(backward.execution, "before").inserting(f"{name} = {name} + {added}"),
        deleting(backward.execution),
        after.inserting(_call_on(backward, name)),
    ], owed
