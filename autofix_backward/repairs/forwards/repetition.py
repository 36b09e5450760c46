"""What it takes for statements to compute the same again: on the same inputs, and nothing else.

A part that draws, consumes or changes is kept under a name where it is. What is known to go wrong
even so is refused, and what is not known becomes an obligation.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from autofix_backward.facts.executions import FOREVER, Execution, Syntax
from autofix_backward.facts.graph import Tensor
from autofix_backward.facts.scopes import Scope
from autofix_backward.queries.effects import inputs
from autofix_backward.queries.effects.actions import Action, seen_in
from autofix_backward.queries.effects.inputs import Input
from autofix_backward.queries.effects.purity import CallEffect
from autofix_backward.queries.history import Slot
from autofix_backward.queries.places import locate
from autofix_backward.repairs.forwards import conditions, other_results
from autofix_backward.repairs.forwards.conditions import claim, is_known_harm
from autofix_backward.repairs.forwards.slices import Refused, Slice, is_equal
from autofix_backward.repairs.repair import Obligation, proved_unless
from autofix_backward.syntax import names
from autofix_backward.syntax.calls import callee
from autofix_backward.syntax.flow import header
from autofix_backward.syntax.names import is_read

_LAZY = ast.IfExp | ast.BoolOp | ast.Lambda | ast.ListComp | ast.DictComp | ast.GeneratorExp
_CONSUMING = ("next", "list", "tuple")


class Extracted(NamedTuple):
    """An expression that is evaluated once, before its statement."""

    execution: Execution
    expression: ast.expr
    is_cloned: bool = False
    is_drawn: bool = False

    @property
    def is_path(self) -> bool:
        return not any(isinstance(each, ast.Call) for each in ast.walk(self.expression))


class Restored(NamedTuple):
    """A variable or attribute that the statement moves on, and that is set back for the repeat."""

    execution: Execution
    target: str


class Repetition:
    def __init__(self, slice_: Slice) -> None:
        self._slice = slice_
        self._lookup = slice_.lookup
        self._kept: dict[ast.expr, Extracted] = {}
        self._claims: list[tuple[Syntax | None, str]] = []  # With the part that it is about.
        self._must_be_kept: list[Syntax] = []
        self.restored: list[Restored] = []
        self.by_products: set[str] = set()  # The claims that a narrower slice would be free of.
        for execution in slice_.executions:
            times = self._arrivals(execution)
            later = self._later_actions(execution, times[-1])
            self._check_effects(execution)
            for read in inputs.inputs_of(slice_.actions, execution, slice_.covers):
                self._check_input(execution, read, times, later)
            for text in (
                *conditions.of_modes(slice_, execution, times, later),
                *conditions.of_contexts(slice_, execution),
                *conditions.of_surroundings(slice_, execution),
                *conditions.of_frozen(slice_, execution, times[-1]),
            ):
                self._claims.append((None, text))
        later = self._later_actions(slice_.executions[0], slice_.point.time)
        for text in (
            *conditions.of_results(slice_, later),
            *conditions.of_weights(slice_, later),
            *conditions.of_later_calls(slice_),
            *other_results.of_slice(slice_),
        ):
            self._claims.append((None, text))
        inside = {node for each in self._kept for node in ast.walk(each) if node is not each}
        self.kept = [each for each in self._kept.values() if each.expression not in inside]
        self.kept.sort(key=lambda each: (each.expression.lineno, each.expression.col_offset))
        self._settled = inside | {each.expression for each in self.kept}
        if not self._settled.issuperset(self._must_be_kept):
            raise Refused
        for each in self.kept:
            self._check_has_no_graph(each)

    @property
    def obligations(self) -> list[Obligation]:
        claims = dict.fromkeys(text for site, text in self._claims if site not in self._settled)
        everything = "the repeated statements only compute, and read what they read before"
        return proved_unless(claims, everything)

    def _arrivals(self, execution: Execution) -> list[int]:
        """The times at which the point is reached, until the statement itself runs again."""
        point, times = self._slice.point, set()
        for each in self._slice.history.started(execution.end + 1, FOREVER):
            if _repeats(each, execution):
                break
            if _repeats(each, point.execution):
                times.add(point._replace(execution=each).time)
        return sorted({*times, point.time})

    def _later_actions(self, execution: Execution, until: int) -> list[Action]:
        """On any path from the statement to the point."""
        slice_ = self._slice
        found = slice_.actions.between(execution.start, until)
        if not slice_.is_at_home:
            return found
        done = {each.syntax for each in slice_.history.started(execution.start, until)}
        untaken = sorted(slice_.between(execution) - done, key=lambda each: each.lineno)
        return found + slice_.actions.untaken(untaken, slice_.point.execution)

    def _check_effects(self, execution: Execution) -> None:
        slice_ = self._slice
        results = {store.time for store in slice_.kept_results}
        for action in inputs.side_effects(slice_.actions, execution, slice_.covers):
            if action.does is CallEffect.SETS and action.has_run and action.time in results:
                continue
            site = seen_in(execution.frame, action.execution, action.site)
            is_drawn = action.does is CallEffect.DRAWS
            if self._keep(Extracted(execution, _expression(site), is_drawn=is_drawn)):
                continue
            if is_known_harm(action) or self._draws_a_fixed_part(execution, action):
                self._must_be_kept.append(site)
            self._claims.append((site, claim(action)))
            if action.does is CallEffect.SWITCHES and action.execution.frame is not execution.frame:
                self.by_products.add(claim(action))

    def _draws_a_fixed_part(self, execution: Execution, action: Action) -> bool:
        """What is drawn once for the whole training, as a mask is, must stay what it is."""
        is_drawn = action.does is CallEffect.DRAWS and callee(action.site) != "rsample"
        return is_drawn and not execution.passes() and self._slice.evidence.repeats

    def _check_input(
        self, execution: Execution, read: Input, times: Sequence[int], later: Sequence[Action]
    ) -> None:
        slice_, lookup = self._slice, self._lookup
        is_direct = read.site is read.location.syntax
        kept = Extracted(execution, _expression(read.site))
        if read.is_iterator:
            self._keep_items(execution, read)
        first = read.slots[0] if read.slots else None
        if is_direct and first and isinstance(first.holder, Scope):
            if not slice_.sees(first, execution.start):
                roots = [x for x in ast.walk(read.site) if isinstance(x, ast.Name)]
                if not self._keep(kept) and not self._keep(Extracted(execution, roots[0])):
                    self._must_be_kept.append(read.site)
        for slot, action in inputs.rebinding(read, later):
            then = lookup.entry(slot, execution.start)
            if action.has_run and all(is_equal(then, lookup.entry(slot, t)) for t in times):
                continue
            if self._keep(kept):
                self._question_old_value(read, action)
            elif slice_.covers(action.time):
                self._restore(execution, read, slot, action)
            else:
                self._claims.append((read.site, _unchanged(read, action)))
                if is_direct and action.has_run:
                    self._must_be_kept.append(read.site)
        foreign = [each for each in later if not slice_.covers(each.time)]
        for action in inputs.mutating(read, foreign):
            value = lookup.value_before(execution, kept.expression)
            is_tensor = type(value) is Tensor or callee(action.site).endswith("_")
            if is_direct and is_tensor and self._keep(kept._replace(is_cloned=True)):
                self._question_old_value(read, action)
            else:
                # What a kept call returns may be the very tensor that is changed.
                is_tensor = any(type(each) is Tensor for each in read.data & {*action.values})
                site = None if is_direct or is_tensor else read.site
                self._claims.insert(0, (site, _unchanged(read, action)))
                if is_direct and is_tensor and action.has_run:
                    self._must_be_kept.append(execution.syntax)
        for action in inputs.reaching(lookup, read, foreign, slice_.covers):
            self._claims.append((None, _unchanged(read, action)))

    def _keep_items(self, execution: Execution, read: Input) -> None:
        """An iterator gives its items once, so the call that takes them is what must be kept."""
        site = read.site
        if site is read.location.syntax:
            calls = (x for x in ast.walk(execution.syntax) if isinstance(x, ast.Call))
            consuming = (x for x in calls if callee(x) in _CONSUMING and site in x.args)
            site = next(consuming, execution.syntax)
        self._keep(Extracted(execution, _expression(site)))
        self._must_be_kept.append(site)

    def _question_old_value(self, read: Input, action: Action) -> None:
        """The new value may be the one that is meant, unless it has another use on the way."""
        slice_, root = self._slice, str(read.slots[0].key) if read.slots else ""
        is_for_another = action.has_run and any(
            root in names.names_read(each.syntax) and not slice_.covers(each.start)
            for each in slice_.history.started(action.execution.end, slice_.point.time)
            if each.frame is slice_.home and each not in slice_.point.execution.outwards()
        )
        if not slice_.covers(action.time) and (slice_.evidence.repeats or not is_for_another):
            old = f"{read.location.quoted} as it was before {action.line_name}"
            self._claims.append((None, f"the forward is meant to get {old}"))

    def _restore(self, execution: Execution, read: Input, slot: Slot, action: Action) -> None:
        slice_ = self._slice
        name = slice_.history.name(execution.frame, execution.start, *slot)
        is_own = slot.holder is execution.frame.scope and action.execution.frame is execution.frame
        around = (each for each in action.execution.outwards() if slice_.covers(each.start))
        is_lazy = any(isinstance(each.syntax, ast.If) for each in around)
        if not is_own and (is_lazy or not action.has_run):
            self._claims.append((read.site, claim(action)))
        elif name is None or name.each or not slice_.is_at_home:
            self._must_be_kept.append(read.site)
        elif all(each.target != name.text for each in self.restored):
            if not self._has_kept_part(seen_in(execution.frame, action.execution, action.site)):
                self.restored.append(Restored(execution, name.text))
                if not is_own:
                    text = f"`{name.text}` is to go on from where the repeated forward leaves it"
                    self._claims.insert(0, (None, text))

    def _has_kept_part(self, site: Syntax) -> bool:
        return any(site in ast.walk(each) for each in self._kept)

    def _keep(self, kept: Extracted) -> bool:
        """Whether it has no part in the graph, and can be evaluated before its statement."""
        slice_, (execution, expression, *_) = self._slice, kept
        statement = execution.syntax
        assert isinstance(statement, ast.stmt)
        parts = list(ast.walk(statement) if kept.is_path else header(statement))
        if expression not in parts or (hasattr(expression, "ctx") and not is_read(expression)):
            return False
        if not isinstance(expression, ast.Name):
            lazy = (x for x in parts if isinstance(x, _LAZY) and expression in ast.walk(x))
            expression = next(lazy, expression)
        inside = set(ast.walk(expression))
        graph = (node for node in slice_.evidence.graph if execution.covers(node.time))
        if any(seen_in(execution.frame, node.execution, node.site) in inside for node in graph):
            return False
        read = names.names_read(expression)
        if hasattr(statement, "body") and read & names.writes(statement):
            return False
        if isinstance(statement, ast.Expr) and expression is statement.value:
            return False
        for name in read:  # A result's shape is not worth a dead forward, nor is its data.
            store = slice_.history.last_store(execution.frame.scope, name, execution.start)
            if store and slice_.covers(store.time) and store.had_graph and kept.is_path:
                return False
        known = self._kept.get(expression)
        if known is None or kept.is_cloned:
            self._kept[expression] = kept._replace(expression=expression)
        return True

    def _check_has_no_graph(self, kept: Extracted) -> None:
        """A call that cannot be read may have weights, and then both passes would share a graph."""
        inside = set(ast.walk(kept.expression))
        for node in self._slice.evidence.trace.nodes:
            if node.callee and kept.execution.covers(node.time):
                if seen_in(kept.execution.frame, node.execution, node.site) in inside:
                    place = locate(kept.execution, kept.expression)
                    self._claims.append((None, f"{place.quoted} has no trainable weights"))


def _repeats(later: Execution, earlier: Execution) -> bool:
    """It is the same statement, for the same object."""
    is_same = later.syntax is earlier.syntax and later.frame.receiver is earlier.frame.receiver
    return is_same and not later.is_pass


def _expression(site: Syntax) -> ast.expr:
    return site if isinstance(site, ast.expr) else ast.Constant(None)


def _unchanged(read: Input, action: Action) -> str:
    if action.does is CallEffect.UNREAD:
        return f"{action.location.quoted} does not change {read.location.quoted}"
    return f"the forward may read {read.location.quoted} as {action.line_name} leaves it"
