"""The author has run the forward again, and then read the old result by mistake."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autofix_backward.facts.events import Store
from autofix_backward.facts.executions import Execution
from autofix_backward.queries.effects import inputs
from autofix_backward.queries.effects.actions import Actions
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.history import Hop
from autofix_backward.queries.places import flow_in
from autofix_backward.queries.reuse import ReuseEvidence, Use
from autofix_backward.queries.values.same_forward import same_statements
from autofix_backward.repairs.repair import Plans, replacing
from autofix_backward.syntax.flow import ENTRY


def plans(evidence: ReuseEvidence, uses: Sequence[Use], since: int) -> Plans:
    """Empty unless each use has one fresh result, which is shown to be the same forward."""
    found: Plans = []
    for use in uses:
        results = [(h, x) for h in evidence.route(use) for x in _fresh_results(evidence, h, since)]
        if len(results) != 1:
            return []
        hop, fresh = results[0]
        found.append(replacing(hop.location, str(fresh.key)))
    return found


def _fresh_results(evidence: ReuseEvidence, hop: Hop, since: int) -> Iterator[Store]:
    actions = evidence.actions
    if hop.store is None:
        return
    for store in evidence.trace.stores:
        if (
            store.holder is hop.load.holder is hop.load.execution.frame.scope
            and isinstance(store.target, ast.Name)
            and store.node is not None
            and since < store.node.time < store.time < hop.load.time
            and store.node not in evidence.lifetimes.reached_by
            and _always_arrives(store, hop.load.execution)
        ):
            pairs = same_statements(actions.lookup, hop.store, store)
            if pairs and _have_the_same_inputs(actions, pairs):
                if not _is_worked_on(actions, pairs, hop.load.time):
                    yield store


def _is_worked_on(
    actions: Actions, pairs: Sequence[tuple[Execution, Execution]], until: int
) -> bool:
    """After `out[:, 0] = 0` on either side, the two are no longer the same."""
    executions = [execution for pair in pairs for execution in pair]
    results = {s.value for s in actions.run.trace.stores if s.execution in executions}
    return any(
        action.does is CallEffect.MUTATES and not results.isdisjoint(action.values)
        for action in actions.between(min(execution.end for execution in executions), until)
        if not any(execution.covers(action.time) for execution in executions)
    )


def _always_arrives(store: Store, reader: Execution) -> bool:
    """On every path to the read, and in the same pass of each loop."""
    flow, statement = flow_in(reader.frame), reader.syntax
    if store.execution.parent not in [reader.parent, *reader.outwards()]:
        return False
    setting = flow.setting(str(store.key))
    above = flow.before(statement, setting) if isinstance(statement, ast.stmt) else {ENTRY}
    return ENTRY not in above and above & setting == {store.execution.syntax}


def _have_the_same_inputs(actions: Actions, pairs: Sequence[tuple[Execution, Execution]]) -> bool:
    is_ours = inputs.covered_by([each for pair in pairs for each in pair])
    for old, new in pairs:
        between = actions.between(old.end, new.start)
        if any(each.does is CallEffect.SWITCHES for each in between):
            return False
        if any(inputs.side_effects(actions, old, is_ours)):
            return False
        for read in inputs.inputs_of(actions, old, is_ours):
            if read.is_iterator or inputs.may_change(actions.lookup, read, between, is_ours):
                return False
    return True
