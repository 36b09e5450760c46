"""Finds, on the syntax, every place in the project from which a definition may come to run."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from autofix_backward.engine.files import IMPORTERS, ProjectFiles, loads_by_name, module_name
from autofix_backward.interpreter.starts.entry_points import MAIN, Start
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from autofix_backward.syntax.calls import last_name
from autofix_backward.syntax.scanning import Definition, definitions

_LEAVES = (ast.Name, ast.Constant)


class Defined(NamedTuple):
    """A function, a method, a class (without `name`) or a variable of a module."""

    path: Path
    cls: str
    name: str


class Mention(NamedTuple):
    source: Source
    syntax: ast.expr
    statement: ast.stmt
    within: Start
    call: ast.Call | None = None  # Of which it is the callee.
    functions: tuple[Definition, ...] = ()  # A run must enter one, to have followed it.

    @property
    def is_base(self) -> bool:
        return self.syntax in getattr(self.statement, "bases", ())


class _Imported(NamedTuple):
    """What one file takes from another."""

    members: list[tuple[str, str]]  # Each with its local name.
    modules: set[str]  # The local names of the module itself.
    is_loaded: bool  # By a string.


class _Uses:
    """The names that one file reads and imports."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names: dict[str, list[Mention]] = defaultdict(list)
        self.attributes: dict[str, list[Mention]] = defaultdict(list)  # With "" for any.
        self.imports: list[tuple[str, int, str, str]] = []  # Module, level, member, local name.
        self.subclasses: dict[str, list[str]] = defaultdict(list)
        self.functions: dict[Start, list[Definition]] = {}
        starts: dict[ast.AST, Start] = {}
        for function, cls in definitions(source.tree.body):
            starts[function] = cls.name if cls else "", function.name
            self.functions.setdefault(starts[function], []).append(function)
        pending: list[tuple[ast.AST, ast.stmt, Start, ast.Call | None]]
        pending = [(each, each, MAIN, None) for each in source.tree.body]
        for node, statement, within, call in pending:
            statement = node if isinstance(node, ast.stmt) else statement
            self._note(node, statement, within, call)
            if not isinstance(node, _LEAVES):
                within = starts.get(node, within)
                called = node if isinstance(node, ast.Call) else None
                for child in _evaluated(node):
                    own = called if called and child is called.func else None
                    pending.append((child, statement, within, own))

    def _note(self, node: ast.AST, at: ast.stmt, within: Start, call: ast.Call | None) -> None:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            self.names[node.id].append(Mention(self.source, node, at, within, call))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            self.attributes[node.attr].append(Mention(self.source, node, at, within, call))
        elif isinstance(node, ast.Call) and last_name(node.func) == "getattr" and node.args[1:]:
            name = node.args[1].value if isinstance(node.args[1], ast.Constant) else ""
            self.attributes[str(name)].append(Mention(self.source, node, at, within))
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            self.imports += [(module, node.level, a.name, a.asname or a.name) for a in node.names]
        elif isinstance(node, ast.Import):
            self.imports += [(a.name, 0, "", a.asname or a.name) for a in node.names]
        elif isinstance(node, ast.ClassDef):
            for base in node.bases:
                self.subclasses[last_name(base)].append(node.name)


_uses_in = lru_cache(maxsize=64)(_Uses)  # Each entry, and each repaired project, asks again.


def _evaluated(node: ast.AST) -> list[ast.AST]:
    """Its children, without those that only name a type."""
    if isinstance(node, ast.Attribute):
        return [node.value]
    types = [getattr(node, "annotation", None), getattr(node, "returns", None)]
    if isinstance(node, ast.Call) and last_name(node.func) in ("isinstance", "issubclass", "super"):
        types += node.args[last_name(node.func) != "super" :]
    return [child for child in ast.iter_child_nodes(node) if child not in types]


def _loads_any(expression: ast.expr | None) -> bool:
    """`import_module(config.name)`"""
    match expression:
        case ast.Call(function, [name, *_]):
            return last_name(function) in IMPORTERS and not isinstance(name, ast.Constant)
    return False


def _receiver(mention: Mention) -> ast.expr:
    syntax = mention.syntax
    return syntax.args[0] if isinstance(syntax, ast.Call) else getattr(syntax, "value", syntax)


class Mentions:
    def __init__(self, project: Project, files: ProjectFiles) -> None:
        self._project = project
        self._files = files
        self._uses: dict[Path, _Uses] = {}
        self._imported: dict[tuple[_Uses, Path], _Imported] = {}
        self.unparsed: dict[Defined, list[Path]] = defaultdict(list)  # They have its name.

    def functions(self, defined: Defined) -> list[Definition]:
        """A getter and its setter have one name, and so do the two sides of an `if`."""
        return self._of(defined.path).functions.get((defined.cls, defined.name), [])

    def of(self, defined: Defined) -> list[Mention]:
        if defined.cls:
            return self._of_method(defined)
        functions = tuple(self.functions(defined))
        return [each._replace(functions=functions) for each in self._of_global(defined, defined)]

    def of_any_module(self, defined: Defined) -> Iterator[Mention]:
        """Where its name, or its class's, is read from a module that is chosen at run time."""
        name = defined.cls or defined.name
        loaders = [each for each in self._files.loading_any if name in self._files.text(each)]
        for uses in self._having(loaders, name, defined):
            modules = {
                ast.unparse(target)
                for node in ast.walk(uses.source.tree)
                if isinstance(node, ast.Assign) and _loads_any(node.value)
                for target in node.targets
            }
            for each in uses.attributes.get(name, ()):
                if _loads_any(_receiver(each)) or ast.unparse(_receiver(each)) in modules:
                    yield each

    def _of(self, path: Path) -> _Uses:
        if path not in self._uses:
            self._uses[path] = _uses_in(self._project.source(path))
        return self._uses[path]

    def _having(self, paths: list[Path], word: str, subject: Defined) -> Iterator[_Uses]:
        for path in paths:
            text = self._files.text(path)
            if word in text or "import *" in text or "getattr(" in text:
                with suppress(SourceError):
                    yield self._of(path)
                    continue
                self.unparsed[subject] += [path] if word in text else []

    def _of_global(self, first: Defined, subject: Defined) -> list[Mention]:
        """Under its own name, and under each that an import gives it."""
        found: list[Mention] = []
        spellings = [first]
        for path, _, name in spellings:
            found += self._of(path).names.get(name, ())
            for uses in self._having(self._files.importers(path), name, subject):
                members, modules, is_loaded = self._taken(uses, path)
                for member, local in members:
                    if member == name or (member == "*" and ("", name) not in uses.functions):
                        spelt = Defined(uses.source.path, "", name if member == "*" else local)
                        spellings += [] if spelt in spellings else [spelt]
                found += uses.names.get(name, ()) if is_loaded else ()
                for each in (*uses.attributes.get(name, ()), *uses.attributes.get("", ())):
                    if is_loaded or (modules and ast.unparse(_receiver(each)) in modules):
                        found.append(each)
        return found

    def _taken(self, uses: _Uses, path: Path) -> _Imported:
        if (uses, path) not in self._imported:
            is_it = partial(self._files.may_name, uses.source.path, path=path)
            members, modules = [], set()
            for module, level, member, local in uses.imports:
                if member and is_it(module, level):
                    members.append((member, local))
                if is_it(".".join(filter(None, (module, member))), level):
                    modules.add(local)
            is_loaded = loads_by_name(uses.source.text, module_name(path))
            self._imported[uses, path] = _Imported(members, modules, is_loaded)
        return self._imported[uses, path]

    def _of_method(self, defined: Defined) -> list[Mention]:
        """Where an instance is made, and the calls of a method of that name."""
        family = [Defined(defined.path, "", defined.cls)]
        made = []
        heirs: dict[Defined, Mention] = {}
        for cls in family:
            mentions = self._of_global(cls, defined)
            if cls in heirs and not any(each.call for each in mentions):
                # A registry may make it, and it inherits the method all the same.
                made.append(heirs[cls]._replace(within=(cls.name, defined.name)))
            for each in mentions:
                heir = each.statement
                if isinstance(heir, ast.ClassDef) and each.is_base:
                    subclass = Defined(each.source.path, "", heir.name)
                    family += [] if subclass in family else [subclass]
                    heirs[subclass] = each
                elif not isinstance(heir, ast.ClassDef):
                    made.append(each)
        methods = self.functions(defined)
        if not methods or defined.name.startswith("__"):
            return made
        own = self._of(defined.path)
        bases = [base for base, names in own.subclasses.items() if defined.cls in names]
        kin = {*family, *(Defined(defined.path, "", base) for base in bases)}
        dependants = self._files.dependants(defined.path)
        others = [each for each in dependants if defined.name in self._files.text(each)]
        calls = []
        for uses in (own, *self._having(others, f".{defined.name}", defined)):
            for each in uses.attributes.get(defined.name, ()):
                receiver = _receiver(each)
                is_own = last_name(getattr(receiver, "func", receiver)) in ("self", "super")
                is_kin = Defined(uses.source.path, "", each.within[0]) in kin
                if (is_kin if is_own else made) and any(_fits(each.call, x) for x in methods):
                    calls.append(each)
        return made + calls


def _fits(call: ast.Call | None, method: Definition) -> bool:
    """`optimizer.step()` is no call of `step(self, batch)`."""
    spec = method.args
    if call is None or method.decorator_list or spec.vararg or spec.kwarg:
        return True
    if any(isinstance(a, ast.Starred) for a in call.args) or not all(k.arg for k in call.keywords):
        return True
    positional = len(spec.posonlyargs + spec.args) - 1
    given = len(call.args) + len(call.keywords)
    return positional - len(spec.defaults) <= given <= positional + len(spec.kwonlyargs) + 1
