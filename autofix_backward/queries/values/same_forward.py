"""Whether two calls of a module are the same forward, and what an objective does with the two."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from autofix_backward.facts.containers import Container, tensors_in
from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import LAYER, LOSS, VIEW, Node, Tensor, Unknown, ancestors
from autofix_backward.facts.values import Value
from autofix_backward.libraries.torch.operations import REDUCTIONS
from autofix_backward.queries.lookup import Lookup, assigned, part_for
from autofix_backward.queries.reuse import ReuseEvidence, above
from autofix_backward.syntax import names

_DIFFERENCES = ("sub", "subtract", "rsub", "div", "divide", "kl_divergence", LOSS)
_SIMILARITIES = ("matmul", "mm", "bmm", "mv", "einsum", "linear", "cosine_similarity", "cdist")
_ARRANGING = (VIEW, "index", "stack", "cat", "clone")
_POOLING = REDUCTIONS | {"logsumexp"}
_MOST_SOURCES = 200


class Comparison(NamedTuple):
    """Of an old result with a fresh call of the same module, in one objective."""

    has_same_inputs: bool = False
    is_reference: bool = False  # It is used as results of the old weights are.
    is_like_for_like: bool = False  # The two sides of the comparison are computed alike.
    may_be_fixed: bool = False  # Nothing shows that it is meant to follow the weights.


def comparison(evidence: ReuseEvidence) -> Comparison:
    owned = evidence.leaves & evidence.ownership.owner(evidence.backward)
    readers = [node for node in evidence.graph if not owned.isdisjoint(node.leaves)]
    old = [node for node in readers if node in evidence.behind]
    is_module = any(node.operation == LAYER for node in old)
    layers = [node for node in readers if node.operation == LAYER or not is_module]
    fresh = [node for node in layers if node.time > evidence.barrier]
    if not (old and fresh):
        return Comparison()
    old_side, fresh_side = above(evidence.behind, evidence.graph), above(set(fresh), evidence.graph)
    joints = [
        node
        for node in evidence.graph
        if any(parent in old_side - fresh_side for _, parent in node.parents)
        and (node in fresh or any(parent in fresh_side - old_side for _, parent in node.parents))
    ]
    meetings = [node for node in joints if node.operation in _DIFFERENCES]
    exponents = {parent for n in evidence.graph if n.operation == "exp" for _, parent in n.parents}
    below = [node for node in meetings if node.parents[-1][1] in old_side]
    ratios = [node for node in below if node in exponents or node.operation == "div"]
    # A log-probability has many spellings, but a sum over the batch is a normaliser.
    is_alike = any(
        not _unlike(node) or (is_module and node in ratios and not _unlike(node) & _POOLING)
        for node in meetings
    )
    is_scored = not meetings and any(node.operation in _SIMILARITIES for node in joints)
    is_a_term = not any(
        node.operation not in ("add", "sub", *_ARRANGING)
        and (node.leaves or any(parent not in old_side for _, parent in node.parents))
        for node in old_side - evidence.behind
    )
    if is_a_term and not meetings:
        return Comparison()  # A constant would void it.
    # Weights that only the old result leads to would stop learning, were it a constant.
    learns_anyway = owned <= evidence.lifetimes.leaves(fresh)
    if not (is_module or is_alike):  # Two uses of some weights, or a distance from their start.
        is_repeated = {node.operation for node in old} <= {node.operation for node in fresh}
        is_distance = any(x.operation != "div" and not _unlike(x) & _POOLING for x in meetings)
        return Comparison(may_be_fixed=learns_anyway and (is_repeated or is_distance))
    lookup = Lookup(evidence.run)
    if not is_module:
        sides = [parent for node in meetings for _, parent in node.parents]
        old = [node for node in sides if node in old_side]
        fresh = [node for node in sides if node not in old_side]
    given = inputs_of(lookup, old, is_module, selects=False)
    again = inputs_of(lookup, fresh, is_module, selects=True)
    is_same = bool(given & again) or not (is_module or given or again)
    if evidence.feeds_a_model:  # It may be data, as a sample that is replayed is.
        return Comparison(may_be_fixed=learns_anyway and (evidence.repeats or is_same))
    if is_scored or not evidence.repeats:  # On other inputs: two towers, or two parts of a loss.
        return Comparison(is_same, may_be_fixed=learns_anyway and is_same)
    is_fixed_side = (is_alike and bool(ratios)) or any(node.operation == LOSS for node in below)
    return Comparison(is_same, is_same or is_fixed_side, is_alike, learns_anyway or bool(meetings))


def _unlike(meeting: Node) -> set[str]:
    """The operations that only one of its two sides has been through."""
    sides = [{each.operation for each in ancestors([parent])} for _, parent in meeting.parents]
    other = sides[-1] if sides[1:] else set()
    # `kl_div` takes one side as a logarithm.
    first, second = ({name.removeprefix("log_") for name in side} for side in (sides[0], other))
    return (first ^ second).difference(_ARRANGING)


def inputs_of(lookup: Lookup, nodes: list[Node], is_module: bool, selects: bool) -> set[Value]:
    first = (
        x for x in ancestors(nodes) if not is_module or (x.operation == LAYER and not x.parents)
    )
    return {value for node in first for value in _sources(lookup, node, selects)}


def _sources(lookup: Lookup, node: Node, selects: bool) -> set[Value]:
    """The data that a module is called on, and what that is a conversion or a selection of."""
    found: set[Value] = set()
    pending: list[Value] = [each for each in node.operands if not (each.leaf or each.node)]
    execution, site = node.execution, node.site
    # `model(torch.stack(states))` has no name for its input.
    for each in node.execution.outwards():
        if each.frame is not execution.frame:
            if not any(each in execution.frame.scope.arguments.values() for each in pending):
                break
            execution, site = each, execution.frame.call or site
        if each is execution:
            for argument in site.args if isinstance(site, ast.Call) else ():
                pending += _values(lookup, execution, argument, selects)
    while pending and len(found) < _MOST_SOURCES:
        value = pending.pop()
        if value not in found:
            found.add(value)
            store = lookup.first_store(value)
            source = assigned(store) if store else None
            if store and source and not isinstance(store.execution.syntax, ast.For):
                pending += _values(lookup, store.execution, source, selects)
                executions = lookup.run.trace.executions
                inner = (x.frame for x in executions if x.parent is store.execution)
                returned = next((x.returned_at for x in inner if x.call is source), None)
                result = returned and part_for(store, getattr(returned.syntax, "value", None))
                if returned and result:
                    pending += _values(lookup, returned, result, selects)
    return found


def _values(
    lookup: Lookup, execution: Execution, expression: ast.expr, selects: bool
) -> Iterator[Value]:
    value = lookup.value_before(execution, expression)
    is_size = isinstance(value, Unknown) and value.is_plain and value.term is not None
    if isinstance(value, Tensor) and not (value.leaf or value.node or is_size):
        yield value
    elif isinstance(value, Container):
        yield value
        yield from tensors_in(value, execution.start) if selects else ()
    parts: list[ast.expr] = []
    match expression:
        case ast.Subscript(whole) if selects and not _is_entry(lookup, execution, expression):
            parts = [whole]
        case ast.Call(ast.Attribute(receiver), arguments):
            is_method = not hasattr(lookup.value_before(execution, receiver), "member")
            parts = [receiver] if is_method else arguments[:1]
        case ast.Call(ast.Name(), [first, *_]) | ast.List([first]):
            parts = [first]
    for part in parts:
        yield from _values(lookup, execution, part, selects)


def _is_entry(lookup: Lookup, execution: Execution, selection: ast.Subscript) -> bool:
    """`batch["x"]` and `pair[0]` are things of their own, unlike the rows `states[picked]`."""
    is_found = lookup.value_before(execution, selection) is not None
    return is_found and isinstance(selection.slice, ast.Constant)


def same_statements(
    lookup: Lookup, old: Store, new: Store
) -> list[tuple[Execution, Execution]] | None:
    """The pairs of assignments that made the two values, if they are the same computation."""
    before, after = names.assignment(old.execution.syntax), names.assignment(new.execution.syntax)
    if not (before and after) or old.execution.frame is not new.execution.frame:
        return None
    first, second = before[1], after[1]
    if _position(before[0], old) != _position(after[0], new) or _form(first) != _form(second):
        return None
    pairs, scope = [(old.execution, new.execution)], old.execution.frame.scope
    last_store = lookup.run.history.last_store
    for one, other in zip(names.reads(first), names.reads(second), strict=True):
        then = last_store(*lookup.variable(scope, one.id, old.time), old.execution.start)
        now = last_store(*lookup.variable(scope, other.id, new.time), new.execution.start)
        if one.id == other.id and then is now:
            continue
        inner = same_statements(lookup, then, now) if then and now and then.had_graph else None
        if inner is None:
            return None
        pairs += inner
    return pairs


def _position(target: ast.expr, store: Store) -> int:
    parts = list(ast.walk(target))
    return parts.index(store.target) if store.target in parts else -1


def _form(expression: ast.expr) -> list[object]:
    """Its syntax, but for the names of its variables."""
    variables = set(names.reads(expression))
    return [
        (type(node), *(x for _, x in ast.iter_fields(node) if not isinstance(x, ast.AST | list)))
        for node in ast.walk(expression)
        if node not in variables
    ] + [isinstance(node, ast.Name) for node in ast.walk(expression)]
