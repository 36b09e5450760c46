"""The values of `--format`."""

from __future__ import annotations

from enum import StrEnum

from autofix_backward.report.contents import Contents
from autofix_backward.report.places import Places
from autofix_backward.report.style import TerminalStyle


class Format(StrEnum):
    TEXT = "text"
    CONCISE = "concise"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"
    GITLAB = "gitlab"

    @property
    def is_for_people(self) -> bool:
        return self in (Format.TEXT, Format.CONCISE)

    def render(self, contents: Contents, style: TerminalStyle) -> str:
        """Each format is imported when it is used, as a clean script needs none."""
        project, findings, errors, *_ = contents
        if self.is_for_people:
            if not findings:
                return ""
            from autofix_backward.report.text import concise, render

            show, gap = (render, "\n\n") if self is Format.TEXT else (concise, "\n")
            places = Places(project)
            return "".join(show(finding, places, style) + gap for finding in findings)
        from autofix_backward.report import records, sarif

        if self is Format.JSON:
            return records.dump(records.json_record(contents))
        places = Places.in_repository(project)
        if self is Format.SARIF:
            return sarif.as_sarif(findings, errors, places)
        if self is Format.GITHUB:
            return records.as_github(findings, errors, places)
        return records.as_gitlab(findings, places)
