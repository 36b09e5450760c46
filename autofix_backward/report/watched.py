"""`run --format json`: what the run showed, beside the findings."""

from __future__ import annotations

from collections.abc import Sequence

from autofix_backward.facts.observations import Crash, Line
from autofix_backward.findings import Step
from autofix_backward.project.workspace import Project
from autofix_backward.report.contents import Contents
from autofix_backward.report.places import Places
from autofix_backward.report.records import Record, dump, json_record, trace
from autofix_backward.runtime.faults import FirstSteps


class RunRecord:
    """It grows as the crash, and then the first steps, are reported."""

    def __init__(self, project: Project) -> None:
        self._places = Places(project)
        empty = json_record(Contents(project, applied=()))
        self._record: Record = {**empty, "evidence": None, "first_steps": None}

    def __str__(self) -> str:
        return dump(self._record)

    @property
    def has_news(self) -> bool:
        return bool(self._record["evidence"] or self._record["first_steps"])

    def add(self, contents: Contents) -> None:
        added = json_record(contents)
        del added["version"]
        # A fix for the first steps may have moved a finding of the crash, or ended it.
        later = {each["id"] for each in (*added["findings"], *added.get("applied", ()))}
        self._record["findings"] = [x for x in self._record["findings"] if x["id"] not in later]
        for name, items in added.items():
            self._record[name] += [item for item in items if item not in self._record[name]]

    def add_crash(
        self,
        crash: Crash,
        summary: str,
        carriers: Sequence[str],
        steps: Sequence[Step],
        advice: str,
    ) -> None:
        self._record["evidence"] = {
            "error": crash.error,
            "summary": summary,
            "made": crash.made and self._line(crash.made),
            "entered": crash.entered and self._line(crash.entered),
            "freed": list(map(self._line, crash.freed)),
            "updated": list(map(self._line, crash.updated)),
            "written": list(map(self._line, crash.written)),
            "reached": list(map(self._line, crash.reached)),
            "carriers": list(carriers),
            "trace": trace(steps, self._places),
            "advice": advice,
        }

    def add_first_steps(self, seen: FirstSteps, summary: str, faults: Sequence[str]) -> None:
        self._record["first_steps"] = {
            "steps": seen.steps,
            "checked": 0 if seen.broken else seen.checked,
            "summary": summary,
            "faults": list(faults),
        }

    def _line(self, line: Line) -> Record:
        return {"path": self._places.name(line.path), "line": line.number}
