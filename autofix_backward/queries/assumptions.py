"""What a reuse rests on: the graph itself, the path that the run took, and its unseen caller."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations

from autofix_backward.facts.containers import Container, Object
from autofix_backward.facts.events import Update, Zeroing
from autofix_backward.facts.executions import FOREVER, Execution
from autofix_backward.facts.graph import ARGUMENT, Backward, Node, Tensor, Unknown
from autofix_backward.facts.scopes import Scope
from autofix_backward.facts.values import Value
from autofix_backward.findings import KNOWN, Basis, Kind
from autofix_backward.interpreter.choices import Period
from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.libraries.torch.tensors import SHAPE
from autofix_backward.queries import gaps
from autofix_backward.queries.options import optional_count
from autofix_backward.queries.places import Location, locate, place_of, total_of
from autofix_backward.queries.premises import assume, least
from autofix_backward.queries.reuse import ReuseEvidence, backward_location, entries
from autofix_backward.queries.usage import part_of
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.scanning import definitions

_RESETTING = ("clear", "detach_")


def basis(evidence: ReuseEvidence) -> Basis:
    graph = least(_shared(evidence, node) for node in evidence.nodes)
    if any(each.callee for each in evidence.behind) and _is_given_adversaries(evidence):
        graph = frozenset(each for each in graph if each.is_weak)
    claims = _is_torch, _path, _second_pass, _gaps, _caller
    return graph.union(*(each for claim in claims for each in claim(evidence)))


def _is_given_adversaries(evidence: ReuseEvidence) -> bool:
    """A function trains two networks that it is given against each other, so both have weights."""
    real = evidence.lifetimes.real
    callees = (node.callee for node in evidence.graph if node.callee and node in real)
    return evidence.are_adversaries and all(each.origin is ARGUMENT for each in callees)


def _shared(evidence: ReuseEvidence, node: Node) -> Basis:
    """Both backwards get to the node, and it has a graph."""
    premises = evidence.run.premises
    first = premises.arrivals(evidence.earlier, node)
    options = [
        way
        | premises.has_graph(tensor, node, evidence.is_freed)
        | _is_tensor(evidence, tensor, node)
        for tensor, way in premises.arrivals(evidence.backward, node).items()
    ]
    if not options:
        return KNOWN
    return least(options) | least(first.values() or [KNOWN]) | _is_one_graph(evidence, node)


def _is_tensor(evidence: ReuseEvidence, tensor: Tensor, node: Node) -> Basis:
    """`flow = model()`, on which only methods of its own are called, may just hold the layers."""
    uses = [x for x in entries(evidence.backward, evidence.graph, {node}) if x.tensor is tensor]
    callees = [use.consumer.callee if use.consumer else None for use in uses]
    if node.callee and callees and all(each and each.owner is tensor for each in callees):
        place = locate(node.execution, node.site)
        return assume(Kind.TYPE, place, f"the result of {place.quoted} holds a graph", True)
    return KNOWN


def _is_one_graph(evidence: ReuseEvidence, node: Node) -> Basis:
    """A callee that cannot be read may return several results, each with a graph of its own."""
    if node.callee is None:
        return KNOWN
    both = evidence.earlier, evidence.backward
    first, second = (_parts_read(evidence, each, node) for each in both)
    if not (first and second and first.isdisjoint(second)):
        return KNOWN
    are_losses = all(any(root is node for _, root in each.roots) for each in both)
    if evidence.repeats and not are_losses and evidence.run.premises.is_state(node):
        return KNOWN  # An output depends on the state that comes with it.
    place = locate(node.execution, node.site)
    is_weak = are_losses or node.callee.is_by_name or _have_two_optimizers(evidence)
    return assume(Kind.PASSES_GRAPH, place, f"the results of {place.quoted} share a graph", is_weak)


def _parts_read(evidence: ReuseEvidence, backward: Backward, node: Node) -> set[Hashable]:
    """Empty if it reads the result as a whole, or that is known to be one tensor."""
    parts: set[Hashable] = set()
    for use in entries(backward, evidence.lifetimes.executed[backward], {node}):
        if not isinstance(use.tensor, Unknown) or _has_shape(use.tensor):
            return set()
        if use.consumer and isinstance(use.consumer.site, ast.Subscript):
            parts.add(use.consumer)
        elif part_of(use.tensor):
            parts.add(use.tensor)
        else:
            return set()
    return parts


def _has_shape(part: Unknown) -> bool:
    return SHAPE in part.parts or (part.owner is not None and _has_shape(part.owner))


def _have_two_optimizers(evidence: ReuseEvidence) -> bool:
    steps = [each for each in evidence.history.events(Update) if each.optimizer]
    times = evidence.earlier.time, evidence.backward.time
    first, second = (next((x for x in steps if x.time > time), None) for time in times)
    if first is None or second is None:
        return False
    is_looked_up = any(isinstance(each, ast.Subscript) for each in ast.walk(first.site))
    return is_looked_up or first.optimizer is not second.optimizer


def _is_torch(evidence: ReuseEvidence) -> Iterator[Basis]:
    """Other libraries, and networks that are written by hand, have a `backward` too."""
    run = evidence.run
    has_weights = any(node.callee is None and node.leaves for node in evidence.graph)
    if has_weights or evidence.backward.framework:
        return
    has_protocol = bool(run.history.events(Zeroing))
    if not has_protocol and not any("torch" in module.source.code for module in run.modules):
        place = backward_location(evidence.backward)
        text = f"{place.quoted} is PyTorch's"
        yield assume(Kind.IS_TORCH, place, text, evidence.backward.is_weighted)


def need_several_options(executions: Iterable[Execution]) -> bool:
    """One open test is a way to run the program. Two that must coincide may exclude each other."""
    pairs = combinations(map(_open_tests, executions), 2)
    return any(first - second and second - first for first, second in pairs)


def options_combine(place: Location) -> Basis:
    return assume(Kind.PATH, place, "the options that lead here can be set together", True)


def _open_tests(execution: Execution) -> frozenset[Hashable]:
    """Other than periods."""
    return frozenset(each for each in execution.open_tests if not isinstance(each, Period))


def _path(evidence: ReuseEvidence) -> Iterator[Basis]:
    needed = [evidence.earlier.execution, evidence.backward.execution]
    needed = needed[1:] if evidence.earlier.site is evidence.backward.site else needed
    for branch in _skipped(evidence):
        test = locate(branch, getattr(branch.syntax, "test", None))
        is_periodic = any(isinstance(each, Period) for each in branch.guessed)
        if is_periodic or branch.syntax in _making(evidence):
            yield assume(Kind.PATH, test, f"{test.quoted} changes from step to step", True)
        elif not branch.changes:
            needed.append(branch)
    if need_several_options(needed):
        yield options_combine(backward_location(evidence.backward))


def _second_pass(evidence: ReuseEvidence) -> Iterator[Basis]:
    """The reuse happens only within a loop that, by default, runs once."""
    step = evidence.previous_step
    if not (step.is_pass and step.parent and (count := optional_count(evidence.run, step))):
        return
    places = set(map(place_of, evidence.nodes))
    for reuse in evidence.lifetimes.reuses:
        if reuse.backward.site is evidence.backward.site and place_of(reuse.node) in places:
            loops = (x.parent for x in reuse.backward.execution.passes() if x.syntax is step.syntax)
            if not any(loop and loop.covers(reuse.earlier.time) for loop in loops):
                return
    place = locate(step, count)
    yield assume(Kind.PATH, place, f"{place.quoted} is more than 1, which by default it is not")


def _making(evidence: ReuseEvidence) -> set[ast.AST]:
    """The statements around the shared nodes."""
    return {each.syntax for node in evidence.nodes for each in node.execution.outwards()}


def _skipped(evidence: ReuseEvidence) -> Iterator[Execution]:
    """The open branches between the backwards that could have made the value anew, or cut it."""
    hop, making = evidence.held_by, _making(evidence)
    if hop and hop.store and total_of(hop.store.execution.syntax):
        making = set()  # A branch that adds to a sum does not start it again.
    made = [node.time for node in evidence.trace.nodes if node.site is evidence.origin.site]
    stored = evidence.history.stores(*hop.slot) if hop else []
    # To take the branch of both backwards once more would do nothing that the first has not done.
    first, second = (x.execution.outwards() for x in (evidence.earlier, evidence.backward))
    taken = {x.syntax for x in first if not getattr(x.syntax, "orelse", ())}
    taken.intersection_update(x.syntax for x in second)
    for execution in evidence.history.started(evidence.earlier.time + 1, evidence.backward.time):
        is_open = execution.guessed and execution.syntax not in taken
        if is_open and execution.end < evidence.backward.time:
            if execution.syntax in making:
                if not any(map(execution.covers, made)):
                    yield execution
            elif hop and not any(execution.covers(store.time) for store in stored):
                restarts = (store for store in stored if not total_of(store.execution.syntax))
                elsewhere = (v.syntax for store in restarts for v in store.execution.outwards())
                if execution.syntax in elsewhere or _resets(execution.syntax, hop.load.key):
                    yield execution


def _resets(code: ast.AST, key: Hashable) -> bool:
    """Whether it assigns, empties or cuts a variable or an attribute of that name."""

    def is_named(node: ast.AST) -> bool:
        return bool(key) and last_name(node) == key

    totals = {total_of(each) for each in ast.walk(code)}
    for each in ast.walk(code):
        is_written = isinstance(getattr(each, "ctx", None), ast.Store | ast.Del)
        is_written = is_written and each not in totals
        if is_written and is_named(each):
            return True
        is_emptied = is_written and isinstance(getattr(each, "slice", None), ast.Slice)
        if is_emptied or getattr(each, "attr", "") in _RESETTING:
            if is_named(getattr(each, "value", each)):
                return True
    return False


def _gaps(evidence: ReuseEvidence) -> Iterator[Basis]:
    """Code that is given the carrier's holder may cut or reset it."""
    hop = evidence.held_by
    if hop is None:
        return
    holders: list[Value] = [] if isinstance(hop.load.holder, Scope) else [hop.load.holder]
    holders += [hop.load.value] if isinstance(hop.load.value, Container) else []
    holders = [each for each in holders if getattr(each, "kind", "") != "tuple"]
    since = max(hop.since, min(node.time for node in evidence.nodes))
    found = gaps.reaching(evidence.run, holders, max(since, evidence.earlier.time), hop.load.time)
    in_place = gaps.reaching(evidence.run, [evidence.first_use.tensor], since, hop.load.time)
    for gap in [*found, *(each for each in in_place if each.is_for_effect)]:
        place = locate(gap.execution, gap.site)
        # Every method has its object, but there is a reason to hand the state's holder over.
        is_handed = gap.execution.frame.receiver not in gap.values
        text = f"{place.quoted} does not cut {evidence.name}"
        yield assume(Kind.NO_EFFECT, place, text, is_handed)


def _caller(evidence: ReuseEvidence) -> Iterator[Basis]:
    """Between two calls of a method, its unseen caller may call another that resets the state."""
    step = _earlier_call(evidence)
    if step is None or evidence.run.start == MAIN or not evidence.run.start[1]:
        return
    hop = evidence.held_by
    may_reset = (
        hop is None
        or not isinstance(hop.load.holder, Object)
        or any(
            function.name != "__init__"
            and not _ran_since(evidence, function, step)
            and any(_resets(each, hop.load.key) for each in function.body)
            for module in evidence.run.modules
            for function, _ in definitions(module.source.tree.body)
        )
    )
    text = f"`{evidence.run.start[1]}` is called again, with no cut or reset in between"
    yield assume(Kind.CALLER, backward_location(evidence.backward), text, may_reset)


def _earlier_call(evidence: ReuseEvidence) -> Execution | None:
    """The unseen caller's last call, if the earlier backward or the shared part lies in that."""
    latest = max(evidence.nodes, key=lambda node: node.time)
    for execution in (evidence.earlier.execution, latest.execution):
        *_, call = execution.outwards()
        if call.is_pass and not call.covers(evidence.backward.time):
            return call
    return None


def _ran_since(evidence: ReuseEvidence, function: ast.AST, step: Execution) -> bool:
    later = evidence.history.started(step.start + 1, FOREVER)
    return any(x.frame.function and x.frame.function.syntax is function for x in later)
