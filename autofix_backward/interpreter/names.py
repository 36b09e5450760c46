"""Variables and imports."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autofix_backward.facts.containers import Object
from autofix_backward.facts.executions import Frame, Syntax
from autofix_backward.facts.graph import COMPUTED, UNDEFINED, Unknown
from autofix_backward.facts.scopes import Function, Import, Module, Package, Scope
from autofix_backward.facts.values import Const, Count, External, Value
from autofix_backward.interpreter.machine import Machine
from autofix_backward.project.source import Source, SourceError
from autofix_backward.syntax.top_levels import TopLevel

BUILTINS = {name: External(name) for name in vars(builtins)}
# What a fragment without imports means by these.
_CONVENTIONS = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "optim": "torch.optim",
    "autograd": "torch.autograd",
    "Variable": "torch.autograd.Variable",
    "DataLoader": "torch.utils.data.DataLoader",
    "np": "numpy",
    "pl": "lightning",
    "L": "lightning",
    "LightningModule": "lightning.LightningModule",
    "tqdm": "tqdm.tqdm",
    "trange": "tqdm.trange",
    "xrange": "range",
}
_MAX_IMPORT_DEPTH = 40
_NEVER_HOLD_A_GRAPH = frozenset((Const, Count, External, Function, Object))


def load(m: Machine, expression: ast.Name) -> Value:
    name = expression.id
    scope: Scope | None = m.scope
    while scope is not None:
        value = scope.variables.get(name)
        if value is not None:
            if type(value) in _NEVER_HOLD_A_GRAPH or (type(value) is Unknown and not value.node):
                if m.reads is not None and scope is not m.scope:
                    m.reads[scope, name] = value
                return value
            if type(value) is Import:
                value = scope.variables[name] = resolve(m, value)
            m.loaded(scope, name, value, expression)
            return value
        scope = scope.parent
    module = m.frame.module
    if name in module.deferred and exported(m, module, name, set()) and name in module.variables:
        return load(m, expression)
    if name in BUILTINS:
        return BUILTINS[name]
    value = exported(m, module, name, set())
    if value is None and name in _CONVENTIONS:
        value = External(_CONVENTIONS[name])
    if value is None and _is_local(m, name):
        return m.other_error(expression)  # No real run takes this path.
    if value is None:
        m.other_error(expression)
        value = Unknown(COMPUTED if module.stars else UNDEFINED)
        value.name = name
    module.variables[name] = value
    m.stored(module, name, value, None)
    if m.reads is not None:
        m.reads[module, name] = value
    return value


def _is_local(m: Machine, name: str) -> bool:
    function = m.frame.function
    if function is None or name in (m.frame.scope.outer or ()):
        return False
    return name in m.outline.assigned(function.syntax)


def store(m: Machine, name: str, value: Value, target: Syntax | None) -> None:
    scope = m.scope
    if scope.outer:
        scope = scope.home_of(name)
        if m.reads is not None and scope is not m.scope:
            m.reads[scope, name] = value  # So that a summary knows the scope as an older one.
    m.stored(scope, name, value, target, scope.variables.get(name))
    scope.variables[name] = value


def imported(path: Path, statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    """Each variable that it sets."""
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            module = statement.module or ""
            yield alias.asname or alias.name, Import(path, module, statement.level, alias.name)
        else:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, Import(path, module, 0, None)


def _imports(source: Source) -> dict[str, Import]:
    statements = source.derived(TopLevel).imports
    return dict(pair for each in statements for pair in imported(source.path, each))


def resolve(m: Machine, reference: Import) -> Value:
    importer, name, level = reference.importer, reference.module, reference.level
    is_library = not level and m.library.knows(name.partition(".")[0])
    if is_library or m.project.resolve(importer, name, level) is None:
        if level:
            return Unknown()
        if m.guide and not is_library and (seen := m.guide.package(m, name)):
            return member(m, seen, reference.member) if reference.member else seen
        return External(f"{name}.{reference.member}" if reference.member else name)
    package = Package(importer, name, level)
    return member(m, package, reference.member) if reference.member else package


def run_import(m: Machine, reference: Import) -> None:
    """Runs the module now, for its effects."""
    if isinstance(found := resolve(m, reference), Package):
        module_of(m, found)


def member(m: Machine, package: Package, name: str) -> Value:
    module = package.read = package.read or module_of(m, package)
    value = exported(m, module, name, set()) if module else None
    if value is None or isinstance(value, Unknown):
        inner = f"{package.module}.{name}" if package.module else name
        if m.project.resolve(package.importer, inner, package.level):
            return Package(package.importer, inner, package.level)
    if value is None:
        value = Unknown()
        value.name = name
        if module:
            module.variables[name] = value
    return value


def module_of(m: Machine, package: Import) -> Module | None:
    """Runs a module's top level, the first time that something of it is used."""
    path = m.project.resolve(package.importer, package.module, package.level)
    if path is None or path.suffix != ".py":
        return None
    if path not in m.modules and m.frame.depth < _MAX_IMPORT_DEPTH:
        m.modules[path] = None
        try:
            source = m.project.source(path)
            m.outline.learn(source)
            body = source.tree.body
        except SourceError:
            return None
        module = m.modules[path] = Module(source)
        module.variables["__name__"] = Const(package.module)
        if not m.is_eager:
            top_level = source.derived(TopLevel)
            body, module.deferred = top_level.eager, top_level.deferred
            module.variables.update(source.derived(_imports))
        start, untaken = m.tick(), len(m.choices.untaken)
        with entered(m, module, module):
            m.run(body)
        if m.shortcuts and len(m.choices.untaken) > untaken:
            m.shortcuts.waive(m, start, untaken, [])
    return m.modules.get(path)


@contextmanager
def entered(m: Machine, module: Module, scope: Scope) -> Iterator[None]:
    """Runs code late, as it would have run at the import: outside every loop and `no_grad`."""
    before = m.frame, m.scope, m.grad_enabled, m.pass_start
    m.frame = Frame(module, scope, None, m.frame.depth + 1)
    m.scope, m.grad_enabled, m.pass_start = scope, True, 0
    try:
        yield
    finally:
        m.frame, m.scope, m.grad_enabled, m.pass_start = before


def exported(m: Machine, module: Module, name: str, seen: set[Module]) -> Value | None:
    if name in module.deferred and name not in module.variables:
        with entered(m, module, module):
            m.run([module.deferred[name]])
    value = module.variables.get(name)
    if type(value) is Import:
        module.variables[name] = Unknown()  # Ends a cycle of imports.
        value = module.variables[name] = resolve(m, value)
    return value or _from_stars(m, module, name, seen)


def _from_stars(m: Machine, module: Module, name: str, seen: set[Module]) -> Value | None:
    seen.add(module)
    for star in reversed(module.stars):
        other = module_of(m, star)
        if other and other not in seen and (value := exported(m, other, name, seen)):
            return value
    return None
