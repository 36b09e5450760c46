"""Removes one guard at a time from real code, and lists the mutants that draw no new finding.

    python -m benchmarks.mutations PROJECT...
    python -m benchmarks.mutations PROJECT... --labels benchmarks/mutation_labels.tsv
    python -m benchmarks.mutations PROJECT... --show PLACE

Each PROJECT is the folder of one repository or unpacked wheel. Mutants exist only in memory.
"""

from __future__ import annotations

import argparse
import csv
import difflib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from autofix_backward.engine.analyse import analyse
from autofix_backward.engine.entries import find_entries
from autofix_backward.engine.files import ProjectFiles
from autofix_backward.findings import Edit, Report
from autofix_backward.project.discovery import Files, discover
from autofix_backward.project.settings import Settings
from autofix_backward.project.source import Source, SourceError
from autofix_backward.project.workspace import Project
from benchmarks.guards import Guard, guards

T = TypeVar("T")


@dataclass(frozen=True)
class Label:
    place: str
    kind: str
    label: str
    confirmed: str
    reason: str


def read_labels(path: Path) -> list[Label]:
    lines = (line for line in path.read_text("utf-8").splitlines() if not line.startswith("#"))
    return [Label(**row) for row in csv.DictReader(lines, delimiter="\t")]


class Subject:
    """One project, and what autofix says of it as it is."""

    def __init__(self, folder: Path) -> None:
        self.project = Project(folder)
        self.paths = discover([folder], Settings(self.project.root)).paths
        self.baseline = cache(lambda entry: _analyse(self.project, entry))

    def name(self, path: Path) -> str:
        return path.relative_to(self.project.root.parent).as_posix()

    def _in_sources(
        self, find: Callable[[Source], Iterable[T]], wanted: Callable[[str], bool] = bool
    ) -> Iterator[tuple[str, T]]:
        for path in (path for path in self.paths if wanted(self.name(path))):
            try:
                found = list(find(self.project.source(path)))
            except SourceError:
                continue  # Python 2, mostly.
            yield from ((self.name(path), each) for each in found)

    def guards(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Guard]]:
        for name, guard in self._in_sources(guards, wanted):
            yield f"{name}:{guard.span.line}:{guard.span.column}", guard

    def mutants(
        self, mutate: Callable[[Source], Iterable[tuple[int, Edit]]]
    ) -> Iterator[tuple[str, int, Edit]]:
        """Each with its place and its line."""
        for name, (line, edit) in self._in_sources(mutate):
            yield f"{name}:{line}", line, edit

    def entries_through(self, path: Path) -> Iterator[Path]:
        """Those that read the file, itself first."""
        for entry in sorted(self.entries, key=lambda entry: entry != path):
            self.project.trim()
            if entry == path or path in self.baseline(entry).reads:
                yield entry

    @cached_property
    def entries(self) -> list[Path]:
        return find_entries(self.project, list(filter(self._is_readable, self.paths)))

    def _is_readable(self, path: Path) -> bool:
        try:
            self.project.source(path)
        except SourceError:
            return False
        return True

    def new_codes(self, edits: Sequence[Edit]) -> list[str]:
        """The rules with more findings in the mutant, through the first entry that has any."""
        mutant = self.project.with_edits(edits)
        for entry in self.entries_through(edits[0].path):
            if new := _tally(_analyse(mutant, entry)) - _tally(self.baseline(entry)):
                return sorted({code for code, _ in new})
        return []

    def diff(self, guard: Guard) -> str:
        before = self.project.source(guard.span.path)
        after = before.edited(guard.removal)
        return "".join(difflib.unified_diff(before.lines, after.lines, str(before.path), n=30))


def _analyse(project: Project, entry: Path) -> Report:
    reads: set[Path] = set()
    files = ProjectFiles(project, Settings(project.root), Files((entry,)))
    try:
        report = analyse(project.recording(reads), entry, files=files, fixes=False)
        return replace(report, reads=frozenset(reads))
    except SourceError:
        return Report()
    except Exception as error:
        print(f"internal error in {entry}: {error!r}")
        return Report()


def _tally(report: Report) -> Counter[tuple[str, Path]]:
    """Counts, not places: a mutation moves the findings that were there before."""
    return Counter((finding.rule.code, finding.span.path) for finding in report.findings)


def list_survivors(subjects: Iterator[Subject]) -> None:
    total, found = Counter[str](), Counter[str]()
    for subject in subjects:
        for place, guard in subject.guards(lambda _: True):
            total[guard.kind] += 1
            if subject.new_codes(guard.removal):
                found[guard.kind] += 1
            else:
                print(f"{place}\t{guard.kind}")
    for kind in sorted(total):
        print(f"{kind}: {found[kind]} of {total[kind]} mutants draw a new finding")


def score(subjects: Iterator[Subject], labels: Sequence[Label]) -> None:
    by_place = {(label.place, label.kind): label for label in labels}
    files = {label.place.rsplit(":", 2)[0] for label in labels}
    judged = {
        by_place[place, guard.kind]: subject.new_codes(guard.removal)
        for subject in subjects
        for place, guard in subject.guards(files.__contains__)
        if (place, guard.kind) in by_place
    }
    bugs = [label for label in judged if label.label == "bug"]
    groups: dict[str, list[Label]] = defaultdict(list)
    for label, codes in judged.items():
        if label.label == "bug" and not codes:
            groups[f"Missed: {label.kind}"].append(label)
        elif label.label != "bug" and codes:
            groups[f"Reported, but labelled {label.label}"].append(label)
    for title, group in sorted(groups.items()):
        print(f"{title} ({len(group)})")
        for label in group:
            print(" ", label.place, *judged[label], "-", label.reason)
    found = sum(bool(judged[label]) for label in bugs)
    print(f"{len(judged)} of {len(labels)} labelled mutants are in these projects")
    print(f"Recall: {found} of {len(bugs)} bugs ({found / max(len(bugs), 1):.0%})")


def _project_folder(name: str) -> Path:
    if not Path(name).is_dir():
        raise argparse.ArgumentTypeError(f"{name}: not a folder")
    return Path(name)


def projects_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", nargs="+", type=_project_folder, metavar="PROJECT")
    return parser


def main() -> None:
    parser = projects_parser(__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--labels", type=Path, metavar="FILE", help="print recall over its bugs")
    mode.add_argument("--show", metavar="PLACE", help="print one mutant as a diff")
    options = parser.parse_args()
    subjects = map(Subject, options.projects)
    if options.labels:
        score(subjects, read_labels(options.labels))
    elif options.show:
        for subject in subjects:
            for place, guard in subject.guards(options.show.startswith):
                if place == options.show:
                    print(subject.diff(guard), "New findings:", subject.new_codes(guard.removal))
    else:
        list_survivors(subjects)


if __name__ == "__main__":
    main()
