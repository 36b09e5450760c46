"""Reads a pasted traceback as a `Crash` in this project's files."""

from __future__ import annotations

import ast
import builtins
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from autofix_backward.facts.observations import OF_A_REUSE, Crash, LibraryCall, Line
from autofix_backward.project.source import Source, SourceError, is_notebook
from autofix_backward.project.workspace import Project
from autofix_backward.runtime import advice, logs
from autofix_backward.runtime.logs import LoggedError, LoggedFrame
from autofix_backward.syntax.scanning import Definition, statements_in

_INSTALLED = re.compile(r"^.*(?:/(?:site|dist)-packages|/lib/python[\d.]*)/", re.IGNORECASE)
_CELL = re.compile(r"In ?\[\d*\]|ipykernel_|ipython-input-|<command-|<stdin>|\.ipynb$")
_AUTOGRAD = re.compile(r"(?:^|/)torch/autograd/(__init__|graph|function)\.py$")
_BACKWARD = re.compile(r"(?:^|/)torch/(?:_?tensor|autograd/(?:__init__|graph|variable))\.py$")
_SAVED = re.compile(r"\.saved_(?:tensors|variables)\b")
_DIFFERENTIATING = frozenset(("backward", "manual_backward", "grad"))
_LEAST_LIKENESS = 0.6  # Of a line that has been edited since, to the one that the log shows.


@dataclass(frozen=True)
class Reading:
    crash: Crash  # `reached` is empty where no frame is this project's.
    advice: str  # To show where no finding explains the crash.


def read(
    text: str,
    project: Project,
    files: Iterable[Path],
    locate: Callable[[LoggedFrame], Line | None] | None = None,
) -> Reading | None:
    """The last crash in a log, preferring one in these files. None if it has no known error.

    `locate` knows the frames of a running notebook's cells, which then are in no file.
    """
    matcher = _Matcher(project, list(files), locate)
    elsewhere: tuple[LoggedError, Crash] | None = None
    for error in logs.errors(text):
        frames = list(takewhile(_is_before_engine, error.frames))
        lines = matcher.lines(frames)
        made = next(filter(None, reversed(matcher.lines(error.forward))), None)
        calls = tuple(_library_calls(project, frames, lines))
        crash = Crash(error.kind, tuple(filter(None, lines)), made=made, library_calls=calls)
        if crash.reached:
            return Reading(crash, _advice(error, crash))
        if elsewhere is None or (error.frames and not elsewhere[0].frames):
            elsewhere = error, crash
    if elsewhere:
        return Reading(elsewhere[1], _advice(*elsewhere))
    # Its frames would confirm a finding, which only the error's message may do.
    return Reading(Crash("freed"), advice.CUT_OFF) if _is_cut_off_in_backward(text) else None


def _is_cut_off_in_backward(text: str) -> bool:
    last = logs.frames(text)[-1:]
    return any(_BACKWARD.search(_posix(each)) for each in last) and not logs.has_exception(text)


def _is_before_engine(frame: LoggedFrame) -> bool:
    """What the engine calls back, such as a custom Function, is not the call that raised."""
    return not (_AUTOGRAD.search(_posix(frame)) or _SAVED.search(frame.text))


def _library_calls(
    project: Project, frames: Sequence[LoggedFrame], lines: Sequence[Line | None]
) -> Iterator[LibraryCall]:
    own = [index for index, line in enumerate(lines) if line]
    for index, end in zip(own, [*own[1:], len(frames)], strict=False):
        line, is_last = lines[index], end == len(frames)
        if line and (is_last or end > index + 1):
            inner = {frame.function for frame in frames[index + 1 : end]}
            if callee := _callee(project.source(line.path), line.number, inner):
                yield LibraryCall(
                    line.path, callee, None if is_last else frames[end].function or ""
                )


def _callee(source: Source, number: int, inner: Collection[str | None]) -> str | None:
    """Of the calls on a line, the one that a later frame names, or else the outermost."""
    try:
        calls = [each for each in ast.walk(source.tree) if isinstance(each, ast.Call)]
    except SourceError:
        return None
    spelled = [ast.unparse(x.func) for x in calls if x.lineno <= number <= (x.end_lineno or 0)]
    names = {each: each.rpartition(".")[2] for each in spelled if not hasattr(builtins, each)}
    if not _DIFFERENTIATING.isdisjoint(names.values()):
        return None
    return min(names, key=lambda each: names[each] not in inner, default=None)


def _advice(error: LoggedError, crash: Crash) -> str:
    from_python = any(not frame.scripted for frame in error.frames)
    if error.torchscript and error.kind == "freed":
        scripted = [frame for frame in error.frames if frame.scripted]
        where = _describe(scripted[-1]) if scripted else ""
        remedy = advice.FRESH_INPUT if from_python else advice.LIBTORCH
        return f"{advice.TORCHSCRIPT.format(where=where)} {remedy}"
    sentences = [advice.FOR_ERROR[error.kind], *[advice.WATCH] * (error.kind in OF_A_REUSE)]
    if error.kind == "freed" and any(map(_is_in_checkpoint, error.frames)):
        sentences[0] = advice.CHECKPOINT
    if from_python and not crash.reached:
        sentences.insert(0, "No frame of this traceback matches the files that were checked.")
    return " ".join(sentences)


def _is_in_checkpoint(frame: LoggedFrame) -> bool:
    return _posix(frame).endswith("torch/utils/checkpoint.py") and frame.function == "backward"


def _describe(frame: LoggedFrame) -> str:
    function = f" in `{frame.function}`" if frame.function else ""
    return f" ({PurePosixPath(_posix(frame)).name}:{frame.line}{function})"


def _posix(frame: LoggedFrame) -> str:
    return frame.path.replace("\\", "/")


class _Candidate(NamedTuple):
    """A line that a frame may mean."""

    line: Line
    fit: tuple[int, ...] = ()
    drift: int = 0  # How far it has moved.


class _Matcher:
    """Finds a frame here, though the folder was elsewhere and lines were added since."""

    def __init__(
        self,
        project: Project,
        files: Sequence[Path],
        locate: Callable[[LoggedFrame], Line | None] | None,
    ) -> None:
        self._locate = locate
        self._project = project
        self._files = files

    def lines(self, frames: Sequence[LoggedFrame]) -> list[Line | None]:
        """Of two copies of a notebook, the one that has more of the frames is meant."""
        found = [list(self._candidates(frame)) for frame in frames]
        votes = Counter(path for each in found for path in {x.line.path for x in each})

        def merit(each: _Candidate) -> tuple[int, ...]:
            path = each.line.path
            return *each.fit, votes[path], -each.drift, -len(path.parts)

        return [max(each, key=merit).line if each else None for each in found]

    def _candidates(self, frame: LoggedFrame) -> Iterator[_Candidate]:
        if self._locate and ((line := self._locate(frame)) or _CELL.search(_posix(frame))):
            yield from [_Candidate(line)] if line else []
            return
        for path, likeness in self._paths(frame):
            try:
                source = self._project.source(path)
            except SourceError:  # The check itself reports this file.
                continue
            own = _lines_of(frame.function, source)
            for number in _numbers(frame, source, own):
                drift = abs(source.cell_line(number)[1] - (frame.line or 0))
                context = _shared_context(frame, source, number)
                yield _Candidate(Line(path, number), (likeness, context, number in own), drift)

    def _paths(self, frame: LoggedFrame) -> Iterator[tuple[Path, int]]:
        theirs = _posix(frame)
        if _CELL.search(theirs):
            # A cell's path says nothing, and the cell may since have become a script.
            name = PurePosixPath(theirs).name
            for path in self._files if frame.text else ():
                yield path, is_notebook(path) + (path.name == name)
            return
        installed = _INSTALLED.match(theirs)
        parts = PurePosixPath(theirs[installed.end() :] if installed else theirs).parts
        # A library's `trainer.py` is the project's only if that has its whole package path.
        needed = len(parts) if installed else 1
        for path in self._files:
            pairs = zip(reversed(parts), reversed(path.parts), strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            if shared >= needed > 0:
                yield path, shared
        local = self._project.root / theirs
        if not installed and local not in self._files and self._project.contains(local):
            yield local, len(parts)  # `check train.py` also reads the modules that it imports.


def _lines_of(function: str | None, source: Source) -> set[int]:
    """Those in the functions of that name."""
    if not function or f"def {function}(" not in source.text:
        return set()
    try:
        found = [each for each in statements_in(source.tree.body) if isinstance(each, Definition)]
    except SourceError:
        return set()
    spans = (range(x.lineno + 1, (x.end_lineno or 0) + 1) for x in found if x.name == function)
    return {number for span in spans for number in span}


def _numbers(frame: LoggedFrame, source: Source, own: set[int]) -> list[int]:
    """In another version of the file, the function's name still tells where to look."""
    if not frame.text:
        if own and frame.line not in own:
            return [number for number in own if "backward(" in source.lines[number - 1]]
        return [frame.line] if frame.line and frame.line <= len(source.lines) else []
    wanted = _code(frame.text)
    same = [number for number, line in enumerate(source.lines, 1) if _code(line) == wanted]
    if same:
        return same
    codes = {number: _code(source.lines[number - 1]) for number in own}
    closest = get_close_matches(wanted, codes.values(), 1, _LEAST_LIKENESS)
    return [number for number, code in codes.items() if code in closest]


def _shared_context(frame: LoggedFrame, source: Source, number: int) -> int:
    shift = number - (frame.line or 0) - 1
    return sum(
        0 <= line + shift < len(source.lines) and _code(source.lines[line + shift]) == _code(text)
        for line, text in frame.context.items()
    )


def _code(line: str) -> str:
    """As much of a line as survives pasting, a new comment and a narrow terminal."""
    return "".join(line.partition("#")[0].split())[:50]
