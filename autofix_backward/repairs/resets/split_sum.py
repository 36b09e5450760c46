"""Splits a sum that is both differentiated and reported: into a step's loss, and a total."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence

from autofix_backward.facts.executions import Execution
from autofix_backward.facts.graph import Node
from autofix_backward.facts.scopes import Scope
from autofix_backward.queries.history import Hop
from autofix_backward.queries.places import (
    Location,
    flow_in,
    is_same,
    locate,
    total_of,
    unused_name,
    walk,
)
from autofix_backward.queries.reuse import ReuseEvidence
from autofix_backward.queries.values.needs import Need
from autofix_backward.repairs import insertion, placement
from autofix_backward.repairs.cuts import detach
from autofix_backward.repairs.cuts.cut_types import types_of
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import (
    Draft,
    Ignores,
    Obligation,
    Plans,
    Repair,
    cut_at,
    replacing,
)
from autofix_backward.syntax.flow import ENTRY, defines
from autofix_backward.syntax.names import is_read, is_target
from autofix_backward.syntax.nesting import nesting_of
from autofix_backward.syntax.scanning import statements_in
from autofix_codemods.plans import One, SplitSum


def repairs(evidence: ReuseEvidence, node: Node, hop: Hop, ignores: Ignores) -> Iterator[Repair]:
    """`node` adds a term, and `hop` reads the old total for that."""
    if not (evidence.step and evidence.repeats) or insertion.is_conditional(evidence.backward):
        return
    if evidence.step.frame is node.execution.frame and not hasattr(evidence.step.syntax, "body"):
        return  # A comprehension calls backward.
    reads = evidence.history.loads_of(*hop.slot)
    later = (load for load in reads if node.time < load.time < evidence.backward.time)
    loads = [x for x in later if not total_of(x.execution.syntax) and _feeds(evidence, x.execution)]
    frame = node.execution.frame
    if any(x.execution.frame is not frame or _returns_it(evidence, x.execution) for x in loads):
        return
    split = _Split(evidence, node, hop, [load.expression for load in loads])
    if not split.is_only_added_to():
        return
    for kept in (detach.ITEM, detach.DETACH) if split.takes_a_number() else (detach.DETACH,):
        for plans, obligations in split.ways(kept):
            yield Repair(
                f"differentiate this step's loss, and keep {split.total.quoted} as a "
                + ("number" if kept == detach.ITEM else "detached total"),
                "each step trains on its own loss, and the total reports the same sum",
                plans,
                [*obligations, placement.waits_for_the_backward(evidence, None)],
                ignores,
            )


class _Split:
    def __init__(
        self, evidence: ReuseEvidence, node: Node, hop: Hop, feeding: Sequence[ast.expr]
    ) -> None:
        assert evidence.step
        self._evidence, self._node, self._step = evidence, node, evidence.step
        self._execution = execution = node.execution
        self._source, self._flow = execution.source, flow_in(execution.frame)
        self._nesting = nesting_of(execution.source.tree)
        self._needs = types_of(evidence.paths).needs
        self.total = locate(execution, hop.load.expression)
        word = str(hop.load.key).strip("_") if str(hop.load.key).isidentifier() else "loss"
        word = word.removeprefix("total_").removeprefix("running_").removeprefix("epoch_")
        word = "loss" if word in ("total", "running", "sum") else word
        self._name = unused_name(self._source, f"step_{word}", f"batch_{word}")
        is_here = self._step.frame is execution.frame
        around = self._step.syntax if is_here else self._nesting.owner(execution.syntax)
        self._body = getattr(around, "body", [])
        self._mentions = self._mentions_in(self._body)
        statements = statements_in(self._body, nested=False)
        self._additions = [x for x in statements if self._is_it(total_of(x))]
        if execution.syntax not in self._additions:  # `new = total + term`, then `total = new`
            stores = evidence.history.stores(*hop.slot)
            storing = (each.execution.syntax for each in stores if each.node is node)
            found = dict.fromkeys([execution.syntax, *storing])
            self._additions += (x for x in found if isinstance(x, ast.stmt))
        inside = set(walk(self._additions))
        rest = [each for each in self._mentions if each not in inside]
        self._feeding = [x for x in rest if x in feeding or self._is_differentiated(x)]
        self._others = [each for each in rest if each not in self._feeding]

    def _is_it(self, node: ast.AST | None) -> bool:
        return node is not None and is_same(node, self.total.syntax)

    def _mentions_in(self, code: Sequence[ast.AST]) -> list[ast.expr]:
        return [x for x in walk(code) if isinstance(x, ast.expr) and self._is_it(x)]

    def _is_differentiated(self, mention: ast.expr) -> bool:
        """Also on a branch that this path did not take, but not by way of another mention."""
        others = (each for each in self._mentions if each is not mention)
        return is_read(mention) and self._needs.on(self._source, mention, but=others) is Need.GRAPH

    def _later_need(self) -> Need:
        stored = filter(is_target, self._mentions_in(self._additions))
        needs = (self._needs.on_target(self._source, x, self._feeding) for x in stored)
        return max(needs, default=Need.UNSEEN)

    def takes_a_number(self) -> bool:
        kinds = types_of(self._evidence.paths).kinds
        terms = (tensor for tensor, _ in self._node.parents)
        is_typed = isinstance(self._execution.syntax, ast.AnnAssign)
        return (
            not is_typed
            and all(map(kinds.has_one_element, terms))
            and self._later_need() is Need.NUMBER
        )

    def ways(self, kept: One) -> Iterator[Draft]:
        claim = f"nothing else differentiates {self.total.quoted}"
        owed = [Obligation(self._later_need() is not Need.GRAPH, claim)]
        statement = self._execution.syntax
        if len(self._additions) == 1 and total_of(statement) and self._is_once_a_step():
            if term := self._named_term():
                yield [cut_at(term, kept), *self._renames(term.text)], owed
            else:
                plan = SplitSum(locate(self._execution).range, self._name, kept)
                yield [(self._source, plan), *self._renames(self._name)], owed
        else:
            yield from self._inner_sum(kept, owed)

    def _renames(self, name: str, more: Collection[ast.expr] = ()) -> Plans:
        return [replacing(Location(self._source, each), name) for each in (*self._feeding, *more)]

    def is_only_added_to(self) -> bool:
        """Or started afresh. `total /= n` would have to go to the step's loss, or to both."""
        for mention in (*self._feeding, *self._others):
            statement = self._nesting.statement(mention)
            if is_target(mention):
                if not isinstance(statement, ast.Assign) or len(self._mentions_in([statement])) > 1:
                    return False
            elif getattr(self._nesting.parents[mention], "attr", "").endswith("_"):
                return False
        return True

    def _is_once_a_step(self) -> bool:
        """The addition comes before each read, and is in no inner loop."""
        inner = [each for each in self._execution.outwards() if each.start > self._step.start]
        start = self._nesting.parents[self._body[0]]
        first = start if isinstance(start, ast.For | ast.While) else ENTRY
        reads = map(self._nesting.statement, self._feeding)
        is_added_first = self._flow.after(first, self._additions).isdisjoint(reads)
        return is_added_first and not any(each.is_pass or each.changes for each in inner)

    def _named_term(self) -> Location | None:
        """In `total += loss`, this step's loss has a name already."""
        statement = self._additions[0]
        match statement:
            case ast.AugAssign(op=ast.Add(), value=ast.Name() as term):
                pass
            case ast.Assign(_, ast.BinOp(old, ast.Add(), ast.Name() as term)) if self._is_it(old):
                pass
            case _:
                return None
        reads = set(map(self._nesting.statement, self._feeding))
        for each in self._flow.after(statement, [statement]) - {statement}:
            if term.id in defines(each) and reads & self._flow.after(each, [statement]):
                return None
        return Location(self._source, term)

    def _inner_sum(self, kept: One, owed: list[Obligation]) -> Iterator[Draft]:
        """Several terms a step: they get a sum of their own, which then goes into the total."""
        evidence, frame, name = self._evidence, self._execution.frame, self._name
        points = insertion.before_step(evidence, self._execution)
        first = next((each for each in points if each.execution.frame is frame), None)
        if first is None:
            return
        backward, total = evidence.backward.execution, self.total.quoted
        beside = (each for each in backward.outwards() if each.parent is first.execution.parent)
        last = next(beside, backward)
        handing_on = f"{self.total.text} += {name}.{kept.method}()"
        plans = [
            first.inserting(f"{name} = 0"),
            *self._renames(name, self._mentions_in(self._additions)),
            InsertionPoint(last, "before").inserting(handing_on),
        ]
        is_whole = Obligation(
            self._is_undisturbed(first.execution.syntax, last.syntax),
            f"nothing reads {total} or leaves the step while its terms are added",
        )
        yield plans, [*owed, is_whole]

    def _is_undisturbed(self, first: ast.AST, last: ast.AST) -> bool:
        """All the additions lie between the two, and the first leads to the last."""
        beside = ast.iter_child_nodes(self._nesting.parents[first])
        block = [each for each in beside if isinstance(each, ast.stmt)]
        if not isinstance(first, ast.stmt) or not isinstance(last, ast.stmt) or last not in block:
            return False
        between = set(walk(block[block.index(first) : block.index(last)]))
        return (
            between.issuperset(self._additions)
            and between.isdisjoint(self._others)
            and between.issuperset(self._flow.after(first, [last]) - {last})
        )


def _returns_it(evidence: ReuseEvidence, execution: Execution) -> bool:
    """A helper that returns the total hands on both the sum and the loss, under one name."""
    holder = evidence.held_by.load.holder if evidence.held_by else None
    return isinstance(execution.syntax, ast.Return) and isinstance(holder, Scope)


def _feeds(evidence: ReuseEvidence, execution: Execution) -> bool:
    """Whether the statement is the backward, or builds what that differentiates."""
    if hasattr(execution.syntax, "body"):
        return False  # `if total > 0:` only reads it.
    if execution in evidence.backward.execution.outwards():
        return True
    if any(execution in node.execution.outwards() for node in evidence.path):
        return True
    routes = (evidence.history.route(x, evidence.backward.time) for x, _ in evidence.backward.roots)
    return any(hop.load.execution is execution for route in routes for hop in route)
