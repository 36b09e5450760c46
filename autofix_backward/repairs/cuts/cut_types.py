"""What every cut must prove, whichever rule makes it: that the value has the shape it is cut as."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain

from autofix_backward.facts.containers import Container, Dict, Seq, tensors_in
from autofix_backward.facts.events import GradientRead
from autofix_backward.facts.graph import LAYER, Distribution, Tensor, Unknown
from autofix_backward.facts.values import Const, Count, Value, is_none
from autofix_backward.project.source import Source
from autofix_backward.queries.gaps import statements_run
from autofix_backward.queries.places import Location
from autofix_backward.queries.run import Run
from autofix_backward.queries.values.contents import Content, Contents
from autofix_backward.queries.values.kinds import Kinds
from autofix_backward.queries.values.needs import ANY, Keys, Need, Needs
from autofix_backward.repairs.repair import Obligation, Plans
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.flow import flow_of
from autofix_backward.syntax.nesting import nesting_of
from autofix_backward.syntax.origins import name_for
from autofix_codemods.plans import (
    Cut,
    CutVariable,
    Each,
    Entries,
    Fields,
    Maybe,
    Named,
    One,
    Range,
    Shape,
    TensorOrNumber,
    TensorOrTuple,
)

# Whether the state of each of torch's recurrent layers is a pair.
_HAS_PAIR = {
    f"{kind}{end}": kind == "LSTM" for kind in ("LSTM", "GRU", "RNN") for end in ("", "Cell")
}
_DEFINITIONS = ast.FunctionDef | ast.ClassDef | ast.arguments


def obligations(paths: Sequence[Run], plans: Plans) -> list[Obligation]:
    return types_of(paths).obligations(plans)


def wanted_leaves(paths: Sequence[Run], plans: Plans) -> Iterator[Obligation]:
    """A new leaf whose gradient nothing wants only hides that the loss has lost its weights."""
    if any(cut.method == "leaf" for _, plan in _cuts_in(plans) for _, cut in _cuts(plan.shape)):
        events = (event for run in paths for event in run.trace.events)
        is_wanted = any(isinstance(x, GradientRead) or getattr(x, "inputs", None) for x in events)
        yield Obligation(is_wanted, "a loss that reaches no weight is meant to train nothing")


def types_of(paths: Sequence[Run]) -> Types:
    return _latest(tuple(paths))


@lru_cache(maxsize=8)  # Each candidate repair asks for its program, and for the other callers.
def _latest(paths: tuple[Run, ...]) -> Types:
    return Types(paths)


class Types:
    """Judges the cuts of one program."""

    def __init__(self, paths: Sequence[Run]) -> None:
        self._paths = paths
        self._known: dict[tuple[Source, Cut | CutVariable], list[Content]] = {}

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(self._paths)

    @cached_property
    def needs(self) -> Needs:
        return Needs(self._paths)

    @cached_property
    def _contents(self) -> list[Contents]:
        ran = statements_run(self._paths)
        return [Contents(run, ran) for run in self._paths]

    def obligations(self, plans: Plans) -> list[Obligation]:
        return [
            Obligation(
                self._all_fit(plan.shape, self._values(source, plan)),
                f"{_subject(source, plan)} is always {_described(plan.shape)}",
            )
            for source, plan in _cuts_in(plans)
        ]

    def fitted(self, plans: Plans) -> Plans:
        """With the test that each cut needs to suit all its values, where there is one."""
        found: Plans = []
        for source, plan in plans:
            if isinstance(plan, Cut | CutVariable):
                values = self._values(source, plan)
                start = (plan.expression if isinstance(plan, Cut) else plan.anchor.statement).start
                torch = name_for(source.tree, "torch", source.position(start)[0])
                shapes = (x for x in _wider(plan.shape, torch) if self._all_fit(x, values))
                plan = replace(plan, shape=next(shapes, plan.shape))
            found.append((source, plan))
        return found

    def take_numbers(self, plans: Plans) -> bool:
        """Whether each `.item()` is of one element, and all that follows accepts a float."""
        for source, plan in _cuts_in(plans):
            if any(cut.method == "item" for _, cut in _cuts(plan.shape)):
                values = self._values(source, plan)
                tensors = [x for value, time in values for x in tensors_in(value, time) if x.node]
                if (
                    not isinstance(plan, Cut)
                    or not all(map(self.kinds.has_one_element, tensors))
                    or self.need_on([(source, plan)]) is not Need.NUMBER
                    or _changes_later(source, _expression(source, plan.expression))
                ):
                    return False
        return True

    def need_on(self, plans: Plans) -> Need:
        """The most that is asked of what the cuts give."""
        needs = (
            self.needs.on(source, _expression(source, plan.expression), keys)
            if isinstance(plan, Cut)
            else Need.UNSEEN
            for source, plan in _cuts_in(plans)
            for keys, _ in _cuts(plan.shape)
        )
        return max(needs, default=Need.NUMBER)

    def _values(self, source: Source, plan: Cut | CutVariable) -> list[Content]:
        """Each block of a model asks for the same cut."""
        if (source, plan) not in self._known:
            self._known[source, plan] = self._find_values(source, plan)
        return self._known[source, plan]

    def _find_values(self, source: Source, plan: Cut | CutVariable) -> list[Content]:
        if isinstance(plan, Cut):
            expression = _expression(source, plan.expression)
            statement = nesting_of(source.tree).statement(expression)
            return [x for each in self._contents for x in each.of_expression(statement, expression)]
        nodes = _nodes_at(source, plan.anchor.statement)
        statement = next(each for each in nodes if isinstance(each, ast.stmt))
        variable, is_after = ast.parse(plan.target, mode="eval").body, plan.anchor.side == "after"
        found = (x.of_variable(statement, is_after, variable, plan.each) for x in self._contents)
        return list(chain.from_iterable(found))

    def _all_fit(self, shape: Shape, values: Sequence[Content]) -> bool:
        if not values or not all(self._fits(shape, *each) for each in values):
            return False
        inner = shape.value if isinstance(shape, Maybe) else shape
        return isinstance(inner, TensorOrTuple) or not self._may_be_another_layers(values)

    def _fits(self, shape: Shape | None, given: Value, time: int) -> bool:
        value = self.kinds.like(given)
        if shape is None:
            return True
        if isinstance(shape, Maybe):
            return is_none(given) or self._fits(shape.value, given, time)
        if isinstance(shape, TensorOrNumber):
            is_plain = isinstance(given, Const | Count) or getattr(given, "is_plain", False)
            return is_plain or self._fits(shape.cut, given, time)
        if value is None:
            return False
        if isinstance(shape, One):
            return isinstance(value, Tensor) and not isinstance(value, Distribution)
        if isinstance(shape, TensorOrTuple):
            is_pair = getattr(value, "kind", "") == "tuple"
            known = Each("tuple", One()) if is_pair else One()
            return not isinstance(given, Unknown) and self._fits(known, given, time)
        return isinstance(value, Container) and self._parts_fit(shape, value, time)

    def _parts_fit(
        self, shape: Each | Named | Fields | Entries, value: Container, time: int
    ) -> bool:
        entries = value.entries_at(time)
        wants_dict = isinstance(shape, Entries) or getattr(shape, "kind", "") == "dict"
        is_named = isinstance(value, Seq) and value.cls is not None
        if wants_dict != isinstance(value, Dict) or is_named != isinstance(shape, Named):
            return False
        if isinstance(shape, Entries):
            return all(k in entries and self._fits(x, entries[k], time) for k, x in shape.parts)
        parts = shape.parts if isinstance(shape, Fields) else [shape.part] * len(entries)
        return len(parts) == len(entries) and all(
            self._fits(part, each, time) for part, each in zip(parts, entries.values(), strict=True)
        )

    def _may_be_another_layers(self, values: Sequence[Content]) -> bool:
        """Whether it is a recurrent layer's state, and one with another kind may be picked."""
        states = (x for value, time in values for x in tensors_in(value, time))
        nodes = (x.node for x in states if x.node and x.node.operation == LAYER)
        layers = {leaf.layer for node in nodes for leaf in node.leaves} & _HAS_PAIR.keys()
        return any(_HAS_PAIR[a] != _HAS_PAIR[b] for a in layers for b in self._unbuilt_layers)

    @cached_property
    def _unbuilt_layers(self) -> set[str]:
        """The recurrent layers that the running code names, and that no path makes there."""
        built = {call.func for run in self._paths for call in run.history.callees}
        trees = {each.source.tree for run in self._paths for each in run.modules}
        entered = set().union(*(run.trace.entered for run in self._paths))
        pending: list[ast.AST] = [*entered, *trees]
        classes = {x.name: x for tree in trees for x in tree.body if isinstance(x, ast.ClassDef)}
        found = set()
        for node in pending:
            name = last_name(node)
            if node not in built and name in _HAS_PAIR:
                found.add(name)
            elif node not in built and name in classes:
                pending += classes.pop(name).body
            if getattr(getattr(node, "func", None), "id", "") != "isinstance":
                children = ast.iter_child_nodes(node)
                pending += (x for x in children if not isinstance(x, _DEFINITIONS))
        return found


def _cuts_in(plans: Plans) -> list[tuple[Source, Cut | CutVariable]]:
    return [(source, plan) for source, plan in plans if isinstance(plan, Cut | CutVariable)]


def _wider(shape: Shape, torch: str) -> Iterator[Shape]:
    yield shape
    inner = shape.value if isinstance(shape, Maybe) else shape
    yield Maybe(inner)
    if isinstance(inner, One) and torch:
        yield TensorOrNumber(inner, torch)
    if inner in (One(), Each("tuple", One())):
        yield TensorOrTuple()
        yield Maybe(TensorOrTuple())
    if isinstance(inner, Each):
        yield from (replace(inner, part=part) for part in _wider(inner.part, torch))


def _cuts(shape: Shape | None) -> Iterator[tuple[Keys, One]]:
    """Where the tensors lie in a value of that shape, and how each is cut."""
    parts: Sequence[Shape | None] = ()
    match shape:
        case One():
            yield (), shape
        case TensorOrTuple():
            yield (), One()
            parts = [One()]
        case Maybe(inner) | TensorOrNumber(inner):
            yield from _cuts(inner)
        case Each(_, part) | Named(part):
            parts = [part]
        case Fields():
            parts = shape.parts
        case Entries():
            parts = [each for _, each in shape.parts]
    yield from (((ANY, *keys), cut) for each in parts for keys, cut in _cuts(each))


def _changes_later(source: Source, expression: ast.expr) -> bool:
    """A stored tensor follows a later `loss /= n`. A number does not."""
    nesting = nesting_of(source.tree)
    statement, flow = nesting.statement(expression), flow_of(nesting.owner(expression))
    if not isinstance(expression, ast.Name) or statement not in flow.successors:
        return False
    return any(
        isinstance(read.ctx, ast.Store) or getattr(nesting.parents[read], "attr", "").endswith("_")
        for _, read in flow.reads_after(statement, expression.id)
    )


def _nodes_at(source: Source, where: Range) -> Iterator[ast.stmt | ast.expr]:
    line = source.position(where.start)[0]
    for node in nesting_of(source.tree).parents:
        if isinstance(node, ast.stmt | ast.expr) and node.lineno == line:
            if Location(source, node).range == where:
                yield node


def _expression(source: Source, where: Range) -> ast.expr:
    return next(each for each in _nodes_at(source, where) if isinstance(each, ast.expr))


def _subject(source: Source, plan: Cut | CutVariable) -> str:
    if isinstance(plan, CutVariable):
        return f"`{plan.target}`"
    return Location(source, _expression(source, plan.expression)).quoted


def _described(shape: Shape) -> str:
    match shape:
        case One():
            return "a tensor"
        case Maybe(inner):
            return f"None or {_described(inner)}"
        case TensorOrNumber():
            return "a tensor or a number"
        case TensorOrTuple():
            return "a tensor or a tuple of tensors"
        case Each(kind, One()):
            return f"a {kind} of tensors"
    return "a container with tensors where this fix expects them"
