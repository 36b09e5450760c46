"""Decides what to analyse and when, and knows which results still hold.

Three workers keep the jobs out of each other's way: one follows the typing, one looks into
programs that start in closed files, and one builds fixes. Nothing waits for the typing to pause:
each change starts an analysis, and the next one cuts it short.
"""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, TypeVar

from autofix_backward.findings import Finding
from autofix_backward.lsp.documents import Documents
from autofix_backward.lsp.jobs import Jobs
from autofix_backward.lsp.publisher import Publisher
from autofix_backward.lsp.records import Buffers, EditorEdit, EditorProgram, EditorReport, Marker
from autofix_backward.lsp.worker import JobError, SupersededError, Worker

T = TypeVar("T")

# How long the findings of open files wait for those of closed ones, which would else flicker.
PATIENCE = 0.3
# Not every editor reports changes on disk.
POLL = 1.0


@dataclass(frozen=True)
class _Result:
    outcome: EditorReport
    buffers: Buffers
    modified: Mapping[Path, int | None]  # Of the files on disk that it depends on.

    def holds_for(self, buffers: Buffers) -> bool:
        return all(
            buffers.get(path) == self.buffers.get(path)
            for path in self.outcome.reads.intersection([*buffers, *self.buffers])
        )

    def is_outdated(self) -> bool:
        return any(_modified(path) != then for path, then in self.modified.items())


class EditorSession:
    def __init__(self, documents: Documents, publisher: Publisher) -> None:
        self.documents = documents
        self._publisher = publisher
        self._typing, self._background, self._fixer = Worker(), Worker(), Worker()
        self._workers = self._typing, self._background, self._fixer
        self._results: dict[Path, _Result] = {}
        self._due: set[Path] = set()  # To analyse again, though their buffers are the same.
        self._importers: dict[Path, list[Path]] = {}
        self._unsearched: set[Path] = set()
        self._never_saved: set[Path] = set()
        self._fixes: tuple[EditorProgram, asyncio.Task[EditorReport | None]] | None = None
        self._edited: set[Path] = set()  # By the last change.
        self._changed, self._settled = asyncio.Event(), asyncio.Event()
        self._background_work, self._background_done = asyncio.Event(), asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._settled.set()
        for loop in (self._follow_typing, self._follow_importers, self._follow_disk):
            self._start(_forever(loop))

    def update(self, documents: Documents) -> None:
        opened = documents.buffers.keys() - self.documents.buffers.keys()
        self._unsearched |= opened
        self._never_saved.update(filterfalse(os.path.exists, opened))
        self._edited = {x for x, _ in documents.buffers.items() - self.documents.buffers.items()}
        self.documents = documents
        for worker in self._workers:
            worker.reconsider()
        self._wake()

    def files_written(self, *, created: bool) -> None:
        """A new import, or a new file, may link files that no result has read."""
        buffers = self.documents.buffers
        appeared = set(filter(os.path.exists, self._never_saved))
        self._never_saved -= appeared
        self._unsearched.update(buffers)
        self._redo(buffers if created or appeared else ())
        self._notice_disk()

    def saved(self, path: Path) -> None:
        self._redo([path])
        self.files_written(created=False)

    async def markers(self) -> list[Marker]:
        """Waits until the text as it is now has been analysed."""
        self._notice_disk()
        while not self._settled.is_set():
            await self._settled.wait()
        return self._markers()

    async def with_fixes(self, path: Path) -> EditorReport | None:
        """The last answer is kept, as VS Code asks again at every move of the cursor."""
        program = self._program_of(path)
        if self._fixes is None or self._fixes[0] != program:
            job = partial(Jobs.check, program=program, fixes=True)
            self._fixes = program, self._start(self._fix(job, program))
        return await asyncio.shield(self._fixes[1])

    async def fix_all(self, path: Path, cell: int | None) -> tuple[EditorEdit, ...]:
        program = self._program_of(path)
        job = partial(Jobs.fix_all, program=program, path=path, cell=cell)
        return await asyncio.shield(self._start(self._fix(job, program))) or ()

    async def suppression(self, finding: Finding) -> tuple[EditorEdit, ...]:
        program = self._program_of(finding.span.path)
        job = partial(Jobs.suppress, program=program, finding=finding)
        return await asyncio.shield(self._start(self._fix(job, program))) or ()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for worker in self._workers:
            worker.stop()

    async def _follow_typing(self) -> None:
        while await self._changed.wait():
            self._background_done.clear()
            if stale := self._stale(self.documents.buffers):
                await self._analyse(max(stale, key=self._edited.__contains__), self._typing)
                self._show()
                continue
            self._changed.clear()
            self._background_work.set()
            if self._stale(self._witnesses(self.documents.buffers)):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._background_done.wait(), PATIENCE)
            if not self._changed.is_set():
                self._settled.set()
                self._show()

    async def _follow_importers(self) -> None:
        while await self._background_work.wait():
            self._unsearched &= self.documents.buffers.keys()
            if self._changed.is_set():  # Typing has resumed, and will wake this again.
                self._background_work.clear()
            elif stale := self._stale(self._closed_entries()):
                await self._analyse(stale[0], self._background)
                self._show()
            elif self._unsearched:
                await self._search(self._unsearched.pop())
            else:
                self._forget_unused()
                self._background_work.clear()
                self._background_done.set()
                self._show()

    async def _follow_disk(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            self._notice_disk()

    def _notice_disk(self) -> None:
        current = self._results.keys() - self._due
        outdated = [entry for entry in current if self._results[entry].is_outdated()]
        if outdated:
            self._redo(outdated)

    def _redo(self, entries: Iterable[Path]) -> None:
        self._due.update(entries)
        self._fixes = None
        self._wake()

    def _wake(self) -> None:
        self._settled.clear()
        self._changed.set()

    def _stale(self, entries: Iterable[Path]) -> list[Path]:
        return [entry for entry in entries if entry in self._due or not self._holds(entry)]

    def _holds(self, entry: Path) -> bool:
        return entry in self._results and self._results[entry].holds_for(self.documents.buffers)

    def _closed_entries(self) -> list[Path]:
        """The programs that import an open file. Those with findings there come first."""
        buffers = self.documents.buffers
        entries = {e: None for path in buffers for e in self._importers.get(path, ())}
        witnesses = self._witnesses(buffers)
        closed = (entry for entry in entries if entry not in buffers)
        return sorted(closed, key=lambda entry: entry not in witnesses)

    def _witnesses(self, paths: Collection[Path]) -> list[Path]:
        """The entries that had findings in these files when they were last analysed."""
        return sorted(
            entry
            for entry, result in self._results.items()
            if any(marker.place.path in paths for marker in result.outcome.markers)
        )

    def _program_of(self, path: Path) -> EditorProgram:
        return self.documents.program(*self._witnesses([path]) or [path])

    async def _analyse(self, entry: Path, worker: Worker) -> None:
        program = self.documents.program(entry)
        last = self._results.get(entry)
        expected = EditorReport(reads=last.outcome.reads if last else frozenset([entry]))
        started = _Result(expected, program.buffers, _stamps(entry, expected, program.buffers))
        due = self._due & {entry}
        self._due -= due
        try:
            outcome = await worker.run(
                partial(Jobs.check, program=program, fixes=False),
                lambda: started.holds_for(self.documents.buffers),
            )
        except SupersededError:
            self._due |= due
            return
        except JobError as error:
            outcome = EditorReport(reads=expected.reads, errors=(f"{entry}: {error}",))
        # A file that was written during the analysis must count as changed.
        modified = _stamps(entry, outcome, program.buffers)
        modified |= {path: then for path, then in started.modified.items() if path in modified}
        self._results[entry] = _Result(outcome, program.buffers, modified)
        self._publisher.report(entry, outcome)

    async def _search(self, path: Path) -> None:
        if not isinstance(self.documents.buffers[path], str):  # Nothing imports a notebook.
            return
        job = partial(
            Jobs.importers,
            program=self.documents.program(path),
            in_workspace=self.documents.workspace_folder(path) is not None,
        )
        try:
            self._importers[path] = await self._background.run(job, lambda: True)
        except JobError as error:
            self._publisher.log(f"{path}: while looking for its importers: {error}")

    async def _fix(self, job: Callable[[Jobs], T], program: EditorProgram) -> T | None:
        try:
            return await self._fixer.run(job, lambda: self.documents.buffers == program.buffers)
        except SupersededError:
            self._fixes = None
        except JobError as error:
            self._publisher.log(f"{program.entries[0]}: while building a fix: {error}")
        return None

    def _forget_unused(self) -> None:
        buffers = self.documents.buffers
        self._importers = {path: e for path, e in self._importers.items() if path in buffers}
        used = {*buffers, *self._closed_entries()}
        self._results = {entry: result for entry, result in self._results.items() if entry in used}
        self._due &= used

    def _markers(self) -> list[Marker]:
        """A closed program's findings show only where they lie in an open file."""
        buffers = self.documents.buffers
        markers = {
            marker.key: marker
            for entry in [*self._closed_entries(), *buffers]
            if self._holds(entry)
            for marker in self._results[entry].outcome.markers
            if entry in buffers or marker.place.path in buffers
        }
        return sorted(markers.values(), key=lambda marker: marker.finding.span)

    def _show(self) -> None:
        """A file does not wait for the other programs, unless their findings would flicker."""
        buffers = self.documents.buffers
        known = {entry: self._results[entry].outcome for entry in buffers if entry in self._results}
        with_findings = [entry for entry, outcome in known.items() if outcome.markers]
        is_settled = self._settled.is_set()
        if not is_settled and self._stale([*with_findings, *self._witnesses(buffers)]):
            return
        finished = set(buffers)
        if not (is_settled and self._background_done.is_set()):
            # Of a module that no open program reads, nothing is known until its importers are.
            stale = self._stale(buffers)
            programs = (x for entry, x in known.items() if x.is_entry and entry not in stale)
            finished = {path for program in programs for path in program.reads}.difference(stale)
        self._publisher.show(self._markers(), finished)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _forever(loop: Callable[[], Awaitable[None]]) -> None:
    """A server whose loop had ended would still answer, but never find anything again."""
    while True:
        try:
            await loop()
        except Exception:
            logging.exception("internal error. This is a bug in autofix: please report it")
            await asyncio.sleep(POLL)


def _stamps(entry: Path, outcome: EditorReport, buffers: Buffers) -> dict[Path, int | None]:
    paths = {entry, *(marker.place.path for marker in outcome.markers)}
    settings = {folder / "pyproject.toml" for path in paths for folder in path.parents}
    return {path: _modified(path) for path in settings | outcome.reads.difference(buffers)}


def _modified(path: Path) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
