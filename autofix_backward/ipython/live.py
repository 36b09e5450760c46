"""What the kernel's own objects show. None of the user's code runs for it."""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any

from autofix_backward.facts.observations import Observations, Seen, expression
from autofix_backward.ipython.program import CellProgram
from autofix_backward.project.source import SourceError
from autofix_backward.runtime.logs import LoggedFrame
from autofix_backward.runtime.observations import Reader
from autofix_backward.runtime.watcher.sitecustomize.files import UserFiles, attributes_of
from autofix_backward.runtime.watcher.sitecustomize.names import NameFinder
from autofix_backward.runtime.watcher.sitecustomize.values import Describer
from autofix_backward.syntax import names
from autofix_backward.syntax.flow import defines
from autofix_backward.syntax.scanning import Definition, definitions, namesakes

_LOOPS = ast.For | ast.AsyncFor | ast.While
_Stores = Iterator[tuple[Path, ast.expr, Seen]]


class _Files(UserFiles):
    """A cell's code is the user's too."""

    def __init__(self, program: CellProgram) -> None:
        super().__init__(str(program.project.root))
        self._program = program

    def __missing__(self, name: str) -> str:
        is_cell = name in linecache.cache and self._program.run_of(name)
        return (
            self.setdefault(name, str(self._program.path)) if is_cell else super().__missing__(name)
        )


class _Describer(Describer):
    """Counts a function's line in the program, and not in its cell."""

    program: CellProgram

    def of_code(self, code: CodeType, variables: dict[str, Any], depth: int = 3) -> dict[str, Any]:
        line = self.program.locate(LoggedFrame(code.co_filename, code.co_firstlineno, None))
        return super().of_code(code, variables, depth) | ({"number": line.number} if line else {})


class LiveObjects:
    def __init__(
        self, program: CellProgram, variables: dict[str, Any], frames: Sequence[FrameType]
    ) -> None:
        self._program = program
        self._variables = variables
        self._frames = frames
        self._torch: Any = sys.modules.get("torch")
        self._files = _Files(program)
        self._describer = _Describer(self._torch, self._files)
        self._describer.program = program
        self._reader = Reader(program.project)

    def modules(self) -> dict[str, Path]:
        """Those of the user's that are imported, by name."""
        paths = self._files.modules()
        return {name: Path(path) for name, path in paths.items() if path.endswith(".py")}

    def outdated(self) -> Iterator[Path]:
        """The files whose functions are no longer those that were imported."""
        for name, path in self.modules().items():
            members = list(attributes_of(sys.modules[name]).values())
            members += [x for cls in members if type(cls) is type for x in vars(cls).values()]
            codes = {each.__code__ for each in members if type(each) is FunctionType}
            own = {code for code in codes if self._files[code.co_filename] == str(path)}
            with suppress(SourceError, SyntaxError), warnings.catch_warnings(action="ignore"):
                text = self._program.project.source(path).text
                if not own <= set(_codes_in(compile(text, path, "exec", dont_inherit=True))):
                    yield path

    def holders(self) -> dict[str, list[str]]:
        """For each variable that leads to a graph, the expressions that do."""
        if self._torch is None:
            return {}
        frame: Any = SimpleNamespace(f_globals=self._variables)
        no_locals: Any = SimpleNamespace(read=lambda _: {})
        found: dict[str, dict[str, None]] = {}
        for *_, (_, parts, *_) in NameFinder(self._torch, self._files, no_locals).find([frame]):
            steps = ["[...]" if isinstance(part, tuple) else part for part in parts]
            found.setdefault(parts[0], {})[expression(steps).removesuffix("[...]")] = None
        return {variable: list(held) for variable, held in found.items()}

    def observations(self) -> Observations | None:
        """A variable or an attribute still holds what its last assignment gave it."""
        if self._torch is None:
            return None
        found = list(self._in_scope(self._program.path, self._program.source.tree, self._variables))
        for frame in {frame.f_code: frame for frame in self._frames}.values():
            if path := self._files[frame.f_code.co_filename]:
                found += self._in_frame(Path(path), frame)
        objects = {n: self._reader.value(each) for n, each in self._describer.objects.items()}
        stores: dict[tuple[Path, str, str], list[Seen]] = {}
        for path, target, seen in (*found, *self._in_constructors(objects)):
            line = self._program.project.source(path).lines[target.lineno - 1].strip()
            stores.setdefault((path, line, ast.unparse(target)), []).append(seen)
        return Observations(
            calls={},
            stores=stores,
            objects=objects,
            modules=self.modules(),
            branches={},
            lines=set(),
            is_complete=False,
        )

    def _in_frame(self, path: Path, frame: FrameType) -> _Stores:
        code = frame.f_code
        seen = self._reader.value(self._describer.of_code(code, {}))
        for function in namesakes(self._reader.tree(path), code.co_name)[seen.number :][:1]:
            if isinstance(function, Definition):
                yield from self._in_scope(path, function, frame.f_locals)

    def _in_scope(self, path: Path, scope: ast.Module | Definition, variables: Any) -> _Stores:
        statements = names.own_statements(scope.body)
        last = {name: each for each in statements for name in defines(each)}
        # What a loop assigns was something else in its first pass.
        repeated = set(names.own_statements(x for x in statements if isinstance(x, _LOOPS)))
        for statement, target in _assignments(statements):
            if isinstance(target, ast.Name) and target.id in variables:
                is_current = last.get(target.id) is statement and statement not in repeated
                value = variables[target.id]
                # An optimizer that is made from its description would step weights of its own.
                is_optimizer = issubclass(type(value), self._torch.optim.Optimizer)
                described = (
                    self._describer.describe(value) if is_current and not is_optimizer else {}
                )
                yield path, target, self._reader.value(described)

    def _in_constructors(self, objects: Mapping[int, Seen]) -> _Stores:
        """`self.encoder = build(...)`, in a class of which there is one object."""
        classes = [each.parts["__class__"] for each in objects.values()]
        counts = Counter((cls.path, cls.name) for cls in classes)
        for cls, seen in zip(classes, objects.values(), strict=True):
            if cls.path and counts[cls.path, cls.name] == 1:
                methods = definitions(getattr(self._reader.tree(cls.path), "body", ()))
                own = [x for x, owner in methods if owner and owner.name == cls.name]
                body = [each for method in own if method.name == "__init__" for each in method.body]
                for _, target in _assignments(names.own_statements(body)):
                    match target:
                        case ast.Attribute(ast.Name("self"), name) if name in seen.parts:
                            yield cls.path, target, seen.parts[name]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes_in(inner)


def _assignments(statements: Iterable[ast.stmt]) -> Iterator[tuple[ast.stmt, ast.expr]]:
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = filter(names.is_target, ast.walk(statement))
            yield from ((statement, each) for each in targets if isinstance(each, ast.expr))
