"""Scopes, and the modules, functions and classes that are defined in them."""

from __future__ import annotations

import ast
import copy
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from autofix_backward.facts.values import Value
from autofix_backward.findings import KNOWN
from autofix_backward.project.source import Source


class Scope(Value):
    __slots__ = ("arguments", "outer", "parent", "variables")

    def __init__(self, parent: Scope | None) -> None:
        self.parent = parent
        self.variables: dict[str, Value] = {}
        self.arguments: dict[str, Value] = {}  # What it began with.
        self.outer: dict[str, Scope] | None = None  # Where `global` and `nonlocal` names live.

    def home_of(self, name: str) -> Scope:
        """The scope that an assignment to it changes."""
        return self.outer.get(name, self) if self.outer else self


class Module(Scope):
    __slots__ = ("deferred", "source", "stars")

    def __init__(self, source: Source) -> None:
        super().__init__(None)
        self.source = source
        self.stars: list[Import] = []
        self.deferred: Mapping[str, ast.stmt] = {}  # Definitions that run when first used.


class Import(Value):
    """A name that is looked up, and its module read, only when it is used."""

    __slots__ = ("importer", "level", "member", "module")

    def __init__(self, importer: Path, module: str, level: int, member: str | None) -> None:
        self.importer = importer
        self.module = module
        self.level = level
        self.member = member


class Package(Import):
    """A module or package of the project."""

    __slots__ = ("read",)

    def __init__(self, importer: Path, module: str, level: int) -> None:
        super().__init__(importer, module, level, None)
        self.read: Module | None = None


FunctionSyntax = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Function(Value):
    __slots__ = (
        "attributes",
        "basis",
        "binding",
        "cache",
        "closure",
        "cls",
        "decorated",
        "decorators",
        "defaults",
        "grad",
        "module",
        "syntax",
    )

    def __init__(self, syntax: FunctionSyntax, module: Module, closure: Scope) -> None:
        self.syntax = syntax
        self.module = module
        self.closure = closure
        self.attributes: dict[str, Value] = {}
        self.cls: Class | None = None
        self.binding = "method"  # Or the decorator that changes how it is looked up.
        self.grad: bool | None = None  # The mode that a decorator runs it in.
        self.defaults: dict[str, Value] | None = None
        self.cache: dict[Hashable, Value] | None = None  # Of `functools.cache`.
        self.decorators: Sequence[ast.expr] = ()  # Those that are read only once it is called.
        self.decorated: Value | None = None
        self.basis = KNOWN  # That the decorators which cannot be read leave it as it is.


class Class(Value):
    __slots__ = ("bases", "fields", "libraries", "members", "module", "name", "pending", "record")

    def __init__(self, name: str, module: Module) -> None:
        self.name = name
        self.module = module
        self.members: dict[str, Value] = {}
        self.bases: list[Class] = []  # All the readable ones, in look-up order.
        self.libraries: list[str] = []  # The other bases; "" for one without a name.
        self.fields: list[str] = []
        self.record = False  # It is a dataclass.
        self.pending: tuple[ast.ClassDef, Scope] | None = None  # Its body, until it is used.

    @property
    def lineage(self) -> list[Class]:
        return [self, *self.bases]

    def find(self, name: str, after: Class | None = None) -> Value | None:
        bases = self.bases
        if after is not None and after in bases:
            bases = bases[bases.index(after) + 1 :]
        elif after is not self and name in self.members:
            return self.members[name]
        for cls in bases:
            if name in cls.members:
                return cls.members[name]
        return None


class GradMode(Value):
    """A context manager or a decorator that turns gradients on or off."""

    __slots__ = ("enabled", "restores")

    def __init__(self, enabled: bool, restores: bool | None = None) -> None:
        self.enabled = enabled
        self.restores = restores

    def decorate(self, function: Value) -> Value:
        if isinstance(function, Function):
            function = copy.copy(function)
            function.grad = self.enabled
        return function
