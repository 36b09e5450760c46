"""Writes a slice at its new place, so that every other read still gets the value that it got."""

from __future__ import annotations

import ast
import keyword
import re

from autofix_backward.facts.executions import Execution
from autofix_backward.queries.history import scopes
from autofix_backward.queries.places import Location, locate, name_options, unused_name, walk
from autofix_backward.repairs.forwards import readers
from autofix_backward.repairs.forwards.repetition import Extracted, Repetition
from autofix_backward.repairs.forwards.slices import Refused, Slice
from autofix_backward.repairs.insertion import InsertionPoint
from autofix_backward.repairs.repair import Plans, replacing
from autofix_backward.syntax import names
from autofix_backward.syntax.flow import ENTRY, NEW, defines, uses
from autofix_codemods.plans import Insert, Repeat, Replace

_LONGEST_INLINE = 50


class Copy:
    def __init__(self, slice_: Slice) -> None:
        self._slice = slice_
        self._source = slice_.source
        self._check_shadowing()
        repetition = Repetition(slice_)
        self.obligations = [*repetition.obligations, *readers.obligations(slice_)]
        self.by_products = repetition.by_products
        self._taken: set[str] = set()
        kept, restored = repetition.kept, repetition.restored
        by_text = {ast.unparse(each.expression): each for each in kept}
        paths = {text: self._name_for(each) for text, each in by_text.items() if each.is_path}
        self._names = {x: paths.get(ast.unparse(x.expression)) or self._name_for(x) for x in kept}
        self._saved = {x: self._fresh(f"previous_{_last_word(x.target)}") for x in restored}

    def _check_shadowing(self) -> None:
        """An assignment makes a name local to the whole function, also above it."""
        slice_, frame = self._slice, self._slice.point.execution.frame
        if slice_.is_at_home or not frame.function or frame.function is slice_.home.function:
            return
        local = slice_.written - {*(frame.scope.outer or ())}
        for load in (hop.load for hop in slice_.hops if hop.load.time > slice_.point.time):
            if load.key in local and load.holder is slice_.home.scope:
                if frame.scope not in scopes(load.execution.frame.scope):
                    raise Refused  # A wrapper's variable is not the one that its callee reads.
        above = slice_.flow.after(ENTRY, {NEW})
        mentioned = {name.id for each in above for name in uses(each)}
        assigned = {name for each in slice_.flow.successors for name in defines(each)}
        if slice_.written & {*mentioned, *frame.scope.arguments}:
            raise Refused
        if any(slice_.flow.setting(name) & above for name in slice_.written & assigned):
            raise Refused

    def _name_for(self, kept: Extracted) -> str:
        match kept.expression:
            case ast.Call(ast.Name("next")):
                word = "batch"
            case ast.Call(_, [ast.Constant(str(key)), *_]):
                word = _last_word(key)
            case ast.Subscript(whole, index) if not isinstance(getattr(index, "value", 0), str):
                word = _last_word(ast.unparse(whole))
            case other:
                word = _last_word(ast.unparse(getattr(other, "func", other)))
        slice_ = self._slice
        if kept.is_drawn and re.match("rand|normal|uniform", word):
            preferred = ["noise", "draw"]
        else:
            preferred = [word, f"{'first' if kept.is_path else 'kept'}_{word}"]
        if slice_.home.scope in scopes(slice_.point.execution.frame.scope):
            return self._fresh(*preferred)
        # From one method to another, the object carries it.
        there, receiver = slice_.point.execution.frame, slice_.home.receiver
        own = next(iter(slice_.home.scope.arguments), "")
        if receiver is None or there.scope.arguments.get(own) is not receiver:
            raise Refused
        free = [each for each in preferred if not re.search(rf"[.\"']{each}\b", self._source.code)]
        if not free or f"{own}.{free[0]}" in self._taken:
            raise Refused
        self._taken.add(f"{own}.{free[0]}")
        return f"{own}.{free[0]}"

    def _fresh(self, *preferred: str) -> str:
        used = names.names_in(self._source.tree)
        used |= {each.arg for each in ast.walk(self._source.tree) if isinstance(each, ast.arg)}
        used |= {each for node in self._source.tree.body for each in names.writes(node)}
        used |= {*self._taken, *keyword.kwlist}
        self._taken.add(name := next(x for x in name_options(preferred) if x not in used))
        return name

    def plans(self, moved: set[Execution]) -> Plans:
        slice_ = self._slice
        still_read = sorted(readers.still_read(slice_, moved))
        renames = {name: unused_name(self._source, f"new_{name}") for name in still_read}
        reads = readers.reads_on_the_way(slice_, set(renames))
        plans: list[Insert | Repeat | Replace] = []
        if inline := self._inline(moved, reads):
            return [replacing(reads[0], inline)]
        named: set[str] = set()
        for execution in slice_.executions:
            before, changes = InsertionPoint(execution, "before").anchor, []
            kept = [each for each in self._names if each.execution is execution]
            for each in kept:
                place, name = locate(execution, each.expression), self._names[each]
                if name not in named:
                    named.add(name)
                    text = place.text + ".clone()" * each.is_cloned
                    plans.append(Insert(before, f"{name} = {text}"))
                changes.append(Replace(place.range, name))
                if execution not in moved and not each.is_path:
                    plans.append(changes[-1])
            for restored, name in self._saved.items():
                if restored.execution is execution:
                    target = renames.get(restored.target, restored.target)
                    plans.append(Insert(before, f"{name} = {restored.target}"))
                    plans.append(Insert(slice_.point.anchor, f"{target} = {name}"))
            left = set(walk([each.expression for each in kept]))
            changes += [
                Replace(locate(execution, each).range, renames[each.id])
                for each in ast.walk(execution.syntax)
                if isinstance(each, ast.Name) and each.id in renames and each not in left
            ]
            within = tuple(locate(each).range for each in slice_.contexts(execution))
            statement, anchor = locate(execution).range, slice_.point.anchor
            plans.append(Repeat(statement, anchor, execution in moved, within, (*changes,)))
        plans += [Replace(read.range, renames[read.text]) for read in reads]
        return [(self._source, plan) for plan in plans]

    def _inline(self, moved: set[Execution], reads: list[Location]) -> str | None:
        """One short expression goes where its result was read, if nothing else comes between."""
        slice_, only = self._slice, self._slice.executions[0]
        if len(slice_.executions) != 1 or len(reads) != 1 or moved or self._names or self._saved:
            return None
        anchor = slice_.point.execution.syntax
        if slice_.contexts(only) or reads[0].syntax not in names.reads(anchor):
            return None
        if hasattr(anchor, "body") or names.bound_inside(anchor):
            return None
        match names.assignment(only.syntax):
            case ast.Name(), value:
                text = Location(self._source, value).text
                return text if len(text) <= _LONGEST_INLINE else None
        return None


def _last_word(text: str) -> str:
    words = re.findall(r"[A-Za-z]\w*", text)
    return str(words[-1]) if words else "value"
