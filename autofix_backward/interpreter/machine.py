"""The state of one run, and the services that statements, expressions and library models share."""

from __future__ import annotations

import ast
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from autofix_backward.facts.containers import Container, Object, Seq
from autofix_backward.facts.events import Load, OtherError, Store
from autofix_backward.facts.executions import Execution, Frame, Syntax
from autofix_backward.facts.gaps import Gap
from autofix_backward.facts.graph import COMPUTED, Computation, Leaf, Tensor, Unknown, record
from autofix_backward.facts.scopes import Class, Function, FunctionSyntax, Module, Package, Scope
from autofix_backward.facts.trace import Trace
from autofix_backward.facts.values import Call, Value
from autofix_backward.findings import KNOWN, Assumption, Basis, Kind, quoted
from autofix_backward.interpreter.choices import Choices, Key, Scenario
from autofix_backward.interpreter.outline import Outline
from autofix_backward.project.source import Source
from autofix_backward.project.workspace import Project

Reads = dict[tuple[Value, Hashable], Value]  # By holder and key.


class OutOfBudget(Exception):
    pass


class Jump(Enum):
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()
    RAISE = auto()  # It ends at the function's edge: the caller goes on with an unknown value.


def _reaches_weights(value: Value) -> bool:
    if type(value) is Seq and value.items:
        value = value.items[0]
    return isinstance(value, Tensor) and value.node is not None and value.node.reaches_weights


class Guide(Protocol):
    """Steers one run by what a real one was seen to do."""

    imports_at_once: bool  # Imports and decorators run where they stand, and so fill registries.

    def call(self, m: Machine, target: Value, method: str, call: Call) -> Value: ...
    def outcome(self, m: Machine, test: ast.expr) -> bool | None: ...
    def package(self, m: Machine, name: str) -> Package | None: ...
    def assigned(self, m: Machine, target: ast.expr, value: Value) -> Value: ...
    def close(self) -> None: ...


class Shortcuts(Protocol):
    """Skips calls that would only repeat themselves, and paths that are far from any graph."""

    excluded: set[ast.Call]

    def call(self, m: Machine, site: ast.Call, target: Value, call: Call) -> Value: ...
    def waive(self, m: Machine, start: int, untaken: int, values: list[Value]) -> None: ...


class Library(Protocol):
    """Everything that the interpreter does not know by itself."""

    tries_weak: bool  # A crash that nothing explains backs guesses that are often wrong.

    def guide(self, entry: Module) -> Guide | None: ...
    def knows(self, package: str) -> bool: ...
    def is_fully_known(self, instance: Object) -> bool: ...
    def is_plain(self, name: str) -> bool: ...
    def is_inert(self, name: str, is_called: bool) -> bool: ...
    def function(self, m: Machine, name: str, call: Call) -> Value: ...
    def method(self, m: Machine, receiver: Value, name: str, call: Call) -> Value: ...
    def invoke(self, m: Machine, callee: Object | Tensor, call: Call) -> Value: ...
    def unread(self, m: Machine, function: Function, call: Call) -> Value: ...
    def prepare(self, m: Machine, instance: Object) -> None: ...
    def drive(self, m: Machine, instance: Object, site: Syntax) -> None: ...
    def hooks(self, source: Source) -> Collection[str]: ...
    def is_driven(self, cls: Class) -> bool: ...
    def attribute(self, m: Machine, owner: Value, name: str, site: ast.expr) -> Value | None: ...
    def assign(self, m: Machine, owner: Tensor, name: str, value: Value, site: Syntax) -> bool: ...
    def operate(self, m: Machine, name: str, operands: list[Value], site: Syntax) -> Value: ...
    def mutate(self, m: Machine, name: str, target: Tensor, value: Value, site: Syntax) -> None: ...
    def overwrite(self, m: Machine, target: Unknown, value: Value, site: Syntax) -> None: ...


class Machine(ABC):
    """Evaluating is left to `Evaluator`, which imports the modules that import this one."""

    def __init__(
        self,
        project: Project,
        library: Library,
        outline: Outline,
        scenario: Scenario,
        module: Module,
        budget: int,
    ) -> None:
        self.budget = budget  # The cost at which the run or this call is given up.
        self.whole_budget = budget
        self.project = project
        self.library = library
        self.guide = library.guide(module)
        self.is_eager = bool(self.guide and self.guide.imports_at_once)
        self.shortcuts: Shortcuts | None = None
        self.reads: Reads | None = None  # Of the call that a summary is being made of.
        self.outline = outline
        self.choices = Choices(scenario)
        self.trace = Trace()
        self.tick = itertools.count(1).__next__
        self.entry = module
        self.modules: dict[Path, Module | None] = {module.source.path: module}
        self.frame = Frame(module, module, None, 0)
        self.scope: Scope = module
        self.execution = Execution(ast.Pass(lineno=1, col_offset=0), self.frame, None, 0)
        self.grad_enabled = True
        self.basis = KNOWN  # What all that runs now rests on.
        self.picks: dict[Value, Basis] = {}  # The values that stand for one of several.
        self.pass_start = 0  # Of the innermost loop; 0 outside loops.
        self.in_long_loop = False  # A loop is under way that a real run repeats more often.
        self.marks: list[Hashable] = []  # What the passes did, to tell when a loop repeats itself.
        self.library_state: dict[Hashable, Value] = {}  # Such as saved files and live layers.
        self.active: list[FunctionSyntax] = []
        self.last_return: Execution | None = None
        # The loops that have been seen to repeat themselves, with their backward calls.
        self.settled: dict[Hashable, frozenset[Hashable]] = {}
        self.too_long: set[FunctionSyntax] = set()
        self.first_parts: dict[FunctionSyntax, list[Value]] = {}  # Given in each one's first call.
        self.newest_leaf = 0  # The time of its making.
        self.trainable_settings = 0  # So far, also of a flag to what it was.
        self._frozen = 0
        self._leaf_names: dict[Hashable, int] = {}

    @abstractmethod
    def evaluate(self, expression: ast.expr) -> Value: ...

    @abstractmethod
    def run(self, body: Sequence[ast.stmt]) -> Jump | None: ...

    @abstractmethod
    def call(self, callee: Value, call: Call) -> Value: ...

    @abstractmethod
    def call_at(self, site: ast.Call, target: Value, call: Call) -> Value: ...

    @abstractmethod
    def call_method(self, receiver: Value, name: str, call: Call) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, site: ast.expr) -> Value: ...

    @abstractmethod
    def complete(self, cls: Class) -> None: ...

    @abstractmethod
    def decorated(self, function: Function) -> Value: ...

    @property
    def settings(self) -> Hashable:
        """The grad mode, and how many weights are frozen."""
        return self.grad_enabled, self._frozen

    def unknown(self) -> Unknown:
        return Unknown(COMPUTED, self.pass_start > 0)

    def key(self, syntax: Syntax) -> Key:
        return self.frame.function_name, self.frame.module.source.lines[syntax.lineno - 1].strip()

    def new_leaf(self, model: Unknown | None = None) -> Leaf:
        name = model.name if model else self.key(self.execution.syntax)
        number = self._leaf_names[name] = self._leaf_names.get(name, 0) + 1
        self.newest_leaf = self.tick()
        return Leaf((name, number), self.execution, model)

    def set_trainable(self, leaf: Leaf, trainable: bool) -> None:
        self._frozen += leaf.requires_grad - trainable
        if leaf.requires_grad and not trainable:
            leaf.frozen_in += (self.execution,)
        leaf.requires_grad = trainable
        self.trainable_settings += 1

    def stored(
        self,
        holder: Value,
        key: Hashable,
        value: Value,
        target: Syntax | None,
        old: Value | None = None,
    ) -> None:
        node = value.node if isinstance(value, Tensor) else None
        if self.pass_start and (node is not None or (old is not None and _reaches_weights(old))):
            self.marks.append(target)
        fields = self.tick(), self.execution, holder, key, value, node, target, old
        self.trace.stores.append(record(Store, fields))

    def computed(
        self, value: Tensor, operation: str, operands: Sequence[Tensor], site: Syntax
    ) -> Computation:
        """The value comes from the operands, with no node."""
        step = Computation(
            self.tick(), site, self.execution, operation, operands, value, self.grad_enabled
        )
        value.computed += (step,)
        self.trace.computations.append(step)
        return step

    def loaded(self, holder: Value, key: Hashable, value: Value, expression: ast.expr) -> None:
        if self.reads is not None and holder is not self.frame.scope:
            self.reads[holder, key] = value
        if value.node is not None if isinstance(value, Tensor) else isinstance(value, Container):
            fields = self.tick(), self.execution, holder, key, value, expression
            self.trace.loads.append(record(Load, fields))

    def collect(self, items: Seq, value: Value, site: Syntax, has_trained: bool) -> None:
        """Adds to a list that is being built. It is on record only if its making trains."""
        items.items.append(value)
        if has_trained:
            self.stored(items, len(items.items) - 1, value, site)

    def changing(self, container: Container) -> None:
        """Call this before a container changes."""
        container.past.append((self.tick(), container.entries()))

    def assume(self, kind: Kind, site: Syntax, text: str, is_weak: bool = False) -> Basis:
        """The only way to guess. Add the result to the `basis` of the node that rests on it."""
        return frozenset({Assumption(kind, self.frame.module.source.span(site), text, is_weak)})

    @contextmanager
    def assuming(self, basis: Basis) -> Iterator[None]:
        before, self.basis = self.basis, self.basis | basis
        try:
            yield
        finally:
            self.basis = before

    def quoted(self, site: Syntax) -> str:
        return quoted(ast.unparse(site))

    def gap(self, site: Syntax, values: Sequence[Value]) -> None:
        self.trace.gaps.append(Gap(self.tick(), self.execution, site, values))

    def other_error(self, site: Syntax) -> Unknown:
        self.trace.other_errors.append(OtherError(self.execution, site))
        return self.unknown()


Model = Callable[[Machine, Call], Value]  # What a call of a library function does.
