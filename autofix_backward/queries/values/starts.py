"""How the author starts a carrier: by a first value, or by a method."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from autofix_backward.facts.containers import (
    Object,
    tensors_in,
)
from autofix_backward.facts.events import Store
from autofix_backward.facts.scopes import Function
from autofix_backward.facts.values import Value
from autofix_backward.libraries.frameworks import stateful
from autofix_backward.queries.history import History, Hop
from autofix_backward.queries.places import flow_in, total_of
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.expressions import stored_expression
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.names import names_in


def methods(holder: Value, key: Hashable, cutting: bool) -> dict[str, Function | None]:
    """The methods without arguments that assign the attribute: to cut it, or else to reset it."""
    found: dict[str, Function | None] = {}
    if isinstance(holder, Object):
        names = (name for cls in (holder.cls.lineage if holder.cls else ()) for name in cls.members)
        for name in names:
            member = holder.cls.find(name) if holder.cls else None
            if isinstance(member, Function) and _sets(name, member, key, cutting):
                found[name] = member
        if not cutting and (neuron := stateful.neuron(holder.library)):
            found.setdefault(neuron.reset, None)
    return found


def _sets(name: str, method: Function, key: Hashable, cutting: bool) -> bool:
    syntax = method.syntax
    required = len(syntax.args.args) - len(syntax.args.defaults)
    if name.startswith(("__", "on_")) or required != 1:  # A framework calls its hooks itself.
        return False
    nodes = list(ast.walk(syntax))
    contexts = {type(x.ctx) for x in nodes if isinstance(x, ast.Attribute) and x.attr == key}
    called = {callee(each) for each in nodes}
    returns = any(isinstance(each, ast.Return) and each.value for each in nodes)
    is_a_step = returns or bool(called & {"backward", "step"})
    # A cut makes the new value from the old one. A reset may look at that for its size.
    detaches = any(getattr(each, "attr", "") in ("detach", "detach_", "data") for each in nodes)
    cuts = ast.Load in contexts and detaches
    return ast.Store in contexts and not is_a_step and cuts == cutting


def first_store(history: History, hop: Hop) -> Store | None:
    """The assignment that last started the carrier, before it began to be carried."""
    stores = [s for s in history.stores(*hop.slot) if s.time < hop.load.time]
    carrying = {store.target for store in stores[-1:] if store.had_graph}
    starts = [s for s in stores if s.target not in carrying and not total_of(s.execution.syntax)]
    fresh = [s for s in starts if not s.had_graph and not getattr(s.value, "cut_from", None)]
    return fresh[-1] if fresh else next(iter(starts), None)


def temporary_for(history: History, store: Store) -> Store | None:
    """In `t = zeros(3); h = t`, the first store, if nothing else reads `t`."""
    execution, value = store.execution, stored_expression(store)
    if not isinstance(value, ast.Name):
        return None
    made = history.last_store(execution.frame.scope, value.id, execution.start)
    computed = stored_expression(made) if made else None
    if not (made and computed) or value.id in names_in(computed):
        return None
    statement, flow = made.execution.syntax, flow_in(execution.frame)
    if not isinstance(statement, ast.stmt) or not made.execution.is_beside(execution):
        return None
    is_next = flow.successors.get(statement, [])[:1] == [execution.syntax]
    is_single = is_next and flow.reads_after(statement, value.id) == [(execution.syntax, value)]
    return made if is_single else None


def makes_weights(evidence: ReuseEvidence, store: Store) -> bool:
    """Run again, it would make a tensor that the optimizer does not have."""
    updated = evidence.ownership.updates
    own = {each for each in tensors_in(store.value, store.time) if each.leaf in updated}
    older = (x for x in evidence.trace.stores if x.time < store.execution.start)
    return bool(own - {each.value for each in older})
