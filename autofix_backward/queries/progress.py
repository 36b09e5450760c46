"""What a loop works through: new data, the time steps of a sequence, or the same thing again."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable

from autofix_backward.facts.containers import tensors_in
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import LAYER, LOSS, Node, Tensor, in_order
from autofix_backward.facts.values import Const
from autofix_backward.libraries.torch.operations import RANDOM
from autofix_backward.queries.places import total_of, walk
from autofix_backward.queries.reuse import ReuseEvidence, Use
from autofix_backward.queries.values.starts import temporary_for
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header, uses
from autofix_backward.syntax.names import names_in, own_statements

_SEQUENCE_LAYERS = ("RNN", "GRU", "LSTM")
_FILLS = frozenset("full ones zeros".split())


def takes_new_input(evidence: ReuseEvidence) -> bool:
    """Whether what the earlier step hands on is made from something that this step was given."""
    step = evidence.previous_step
    if not step.is_pass or evidence.earlier.framework:
        return True
    given = {each.key for each in data_stores(evidence)}
    executions = making(evidence)
    # An inner loop goes over the same data each time, unless its own header says otherwise.
    own = {name for each in executions if each.is_pass for name in variables(each)}
    return not (given - (own - variables(step))).isdisjoint(names_read(executions))


def advances_on_data(evidence: ReuseEvidence) -> bool:
    """Whether an operation behind what is handed on has such input as an operand."""
    step = evidence.previous_step
    stored = {x.value: step.covers(x.time) for x in evidence.trace.stores if x.time < step.end}
    made = (x for x in evidence.behind | evidence.path if step.covers(x.time))
    return takes_new_input(evidence) and any(
        stored.get(each, True)
        for node in made
        for operand in node.operands
        for each in (operand, *tensors_in(operand, node.time))
        if isinstance(each, Tensor) and not each.leaf
        if not any(each is tensor for tensor, _ in node.parents)
    )


def follows_the_loop(evidence: ReuseEvidence) -> bool:
    """The new input depends on the loop's variable, as a stream does and fresh noise does not."""
    step = evidence.previous_step
    if evidence.earlier.framework or not step.is_pass:
        return True
    given: set[Hashable] = set(variables(step))
    has_variable = bool(given)
    if not has_variable and not isinstance(step.syntax, ast.While):
        return True
    for store in data_stores(evidence):
        # Without a variable, all that is not drawn may be the next part of a stream.
        is_drawn = not RANDOM.isdisjoint(map(callee, header(store.execution.syntax)))
        if given & names_read([store.execution]) or not (has_variable or is_drawn):
            given.add(store.key)
    return not given.isdisjoint(names_read(making(evidence)))


def data_stores(evidence: ReuseEvidence) -> list[Store]:
    """Those of the earlier step that have no graph."""
    step = evidence.previous_step
    return [x for x in evidence.trace.stores if step.covers(x.time) and not x.had_graph]


def making(evidence: ReuseEvidence) -> set[Execution]:
    """Those within the earlier step that made what it hands on."""
    step = evidence.previous_step
    made = (x for x in evidence.behind | evidence.path if step.covers(x.time))
    return {x for node in made for x in node.execution.outwards() if x.start > step.start}


def names_read(executions: Iterable[Execution]) -> set[Hashable]:
    return {name.id for each in executions for name in uses(each.syntax)}


def variables(execution: Execution) -> set[str]:
    """Those of a `for`; or the counters that a `while` tests and advances."""
    loop = execution.syntax
    if isinstance(loop, ast.While):
        statements = own_statements([loop])
        ends = (
            x for x in statements if isinstance(x, ast.If) and isinstance(x.body[-1], ast.Break)
        )
        counters = {each.id for each in map(total_of, statements) if isinstance(each, ast.Name)}
        return counters & names_in(loop.test, *(each.test for each in ends))
    return names_in(loop.target) if isinstance(loop, ast.For) else set()


def is_a_layers_state(use: Use) -> bool:
    """It goes into a recurrent layer of torch, a spiking neuron, or a model that is not read."""
    node = use.consumer
    if node is None:
        return False
    is_recurrent = any(x.layer.removesuffix("Cell") in _SEQUENCE_LAYERS for x in node.leaves)
    is_input = node.operation == LAYER and node.callee is None and use.tensor in node.operands[:1]
    return (is_recurrent or _runs_over_time(node)) and not is_input


def _runs_over_time(node: Node) -> bool:
    is_unread = node.operation == LAYER and node.callee is not None and len(node.operands) > 1
    is_known = node.operation == "neuron" or any(x.layer in _SEQUENCE_LAYERS for x in node.leaves)
    return is_unread or is_known


def reads_a_sequence(evidence: ReuseEvidence) -> bool:
    """Each step takes the state along a sequence of its own, unlike a solver or a memory."""

    def walks(loop: Execution) -> bool:
        return not variables(loop).isdisjoint(names_in(*getattr(loop.syntax, "body", ())))

    return all(
        (use.consumer and _runs_over_time(use.consumer))
        or any(map(walks, evidence.own_passes(use.execution)))
        for use in evidence.later_uses
    )


def is_blank(evidence: ReuseEvidence, start: Store) -> bool:
    """None, a number or a filled tensor: that is how a state begins, and no data set does."""
    if isinstance(start.value, Const) or not any(tensors_in(start.value, start.time)):
        return True
    start = temporary_for(evidence.history, start) or start
    covers, trace = start.execution.covers, evidence.trace
    ran = [each.syntax for each in trace.executions if covers(each.start)]
    is_written_to = any(isinstance(x.holder, Tensor) and covers(x.time) for x in trace.stores)
    return any(map(_is_a_fill, walk(ran))) and not is_written_to


def _is_a_fill(node: ast.AST) -> bool:
    name = callee(node).removeprefix("new_").removesuffix("_like")
    if name == "tensor" and isinstance(node, ast.Call) and node.args:
        return isinstance(node.args[0], ast.Constant)
    return name in _FILLS


def predicts_once(evidence: ReuseEvidence) -> bool:
    """The step goes through a whole sequence, and its loss takes one result for all of it."""
    cell = evidence.first_use.consumer
    if cell is None:
        return False
    own = [x for x in in_order(evidence.path) if x.time >= cell.time and x.operation != LOSS]
    last = [x for x in own if x.site is cell.site][-1]
    if last is cell:
        return _runs_over_time(cell) and any(_takes_the_last(each.site) for each in own)
    loops = evidence.own_passes(last.execution)
    end = loops[-1].end if loops else last.time
    operations = [x.operation for x in own if x.time > end]
    losses = (x for x in evidence.path if x.operation == LOSS or (x.may_be_loss and x.callee))
    is_pooled = {"stack", "cat"}.isdisjoint(operations) or not {"mean", "sum"}.isdisjoint(
        operations
    )
    return is_pooled and not any(
        cell.time < x.time < end and x.site is not cell.site for x in losses
    )


def _takes_the_last(site: ast.AST) -> bool:
    """`out[:, -1]`"""
    return isinstance(site, ast.Subscript) and "-1" in map(
        ast.unparse, getattr(site.slice, "elts", [site.slice])
    )
