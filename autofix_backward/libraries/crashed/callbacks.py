"""Replays what a library was seen to do under one call: call back, differentiate and step."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Sequence

from autofix_backward.facts.containers import Object
from autofix_backward.facts.graph import LAYER, LOSS, Tensor, Unknown
from autofix_backward.facts.observations import Seen, SeenCall
from autofix_backward.facts.scopes import Class
from autofix_backward.facts.values import TRUE, Call, Value
from autofix_backward.interpreter import loops
from autofix_backward.interpreter.machine import Machine
from autofix_backward.libraries.crashed.counterparts import Counterparts, whole
from autofix_backward.libraries.frameworks import trainers
from autofix_backward.libraries.torch import autograd, module_tree, optimizers, tensors
from autofix_backward.libraries.torch.nodes import derive


class Callbacks:
    def __init__(
        self, m: Machine, values: Counterparts, seen: SeenCall, target: Value, call: Call
    ) -> None:
        self._m, self._values, self._seen = m, values, seen
        self._target, self._call, self._site = target, call, call.site
        self._models: dict[Value, None] = {}  # Those that it has run.
        self._results: list[Value] = []
        self._optimizer: Value | None = None  # In place of one that the library made.

    @property
    def trains(self) -> bool:
        return any(each.action in ("backward", "retain") for each in self._seen.events)

    def replay(self, result: Value) -> Value:
        if self.trains:
            self._m.trace.watched.add((self._m.execution, self._site))
        self._run(self._seen.events)
        graphs = [each for each in tensors.operands_of(self._results) if each.node]
        if isinstance(result, Unknown) and graphs and not self.trains:
            result.node = derive(self._m, self._site, LAYER, [result, *graphs], True)
        return result

    def _run(self, events: Sequence[SeenCall]) -> None:
        """What came round again after a backward is the body of a loop."""
        kinds = list(map(_kind, events))
        for start, kind in enumerate(kinds):
            again = [at for at in range(start + 1, len(kinds)) if kinds[at] == kind]
            end = next((at for at in again if events[at].backwards > events[start].backwards), None)
            if end is not None:
                body = events[start:end]
                loops.repeat(self._m, self._site, lambda _, body=body: self._run(body))  # type: ignore[misc]
                self._run([x for x in events[end:] if _kind(x) not in kinds[start:end]])
                return
            self._do(events[start])

    def _do(self, event: SeenCall) -> None:
        m, site = self._m, self._site
        if event.action in ("backward", "retain"):
            terms = tensors.operands_of(self._values.behind(event.arguments[0]))
            loss = Tensor(derive(m, site, LOSS, terms, True), True)
            retains = TRUE if event.action == "retain" else None
            assert isinstance(site, ast.Call)
            autograd.differentiate(m, site, loss, retains).framework = m.quoted(site.func)
        elif event.action == "step":
            optimizer = self._values.known(event.callee)
            if optimizer is None or not optimizers.is_optimizer(optimizer):
                models = [*self._models, *filter(module_tree.is_module, self._call.values)]
                optimizer = self._optimizer or trainers.optimizer_for(m, models, site)
                self._optimizer = optimizer
            trainers.step_and_clear(m, optimizer, site)
        elif callee := self._values.make(m, event.callee, site):
            if isinstance(callee, Object) and module_tree.is_module(callee):
                self._models[callee] = None
            given = {key: self._argument(each, event) for key, each in event.arguments.items()}
            call = Call(site, [value for key, value in given.items() if isinstance(key, int)])
            call.keywords = {key: value for key, value in given.items() if isinstance(key, str)}
            if event.method:
                result = m.call_method(callee, event.method, call)
            else:
                result = m.call(callee, call)
            self._values.pair(event.result, result)
            if not isinstance(callee, Class):
                self._results.append(result)

    def _argument(self, seen: Seen, event: SeenCall) -> Value:
        m = self._m
        if seen.kind == "graph":
            return self._graph(seen)
        if seen.kind in ("list", "tuple", "dict"):
            parts = {key: self._argument(each, event) for key, each in seen.parts.items()}
            return whole(seen.kind, parts) or m.unknown()
        if seen.kind == "constant" and event.action != "new" and type(seen.value) in (int, float):
            return m.unknown()  # A step's number is another in each pass.
        value = self._values.make(m, seen, self._site) or m.unknown()
        self._values.pair(seen, value)
        return value

    def _graph(self, seen: Seen) -> Value:
        """One that the user's code has returned, or that the library has computed just now."""
        known = self._values.known(seen)
        if known and seen.value is None:
            return known
        m, behind = self._m, self._values.behind(seen)
        is_model = isinstance(self._target, Unknown) or module_tree.is_module(self._target)
        weights = module_tree.leaves_of(m, self._target) if is_model and not behind else []
        tensor = Tensor(derive(m, self._site, LAYER, tensors.operands_of(behind), True, weights))
        self._values.pair(seen, tensor)
        self._results.append(tensor)
        return tensor


def _kind(event: SeenCall) -> Hashable:
    return event.action, event.callee.name, event.callee.number, event.method
