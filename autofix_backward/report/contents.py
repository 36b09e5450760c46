"""What a report says, in any format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from autofix_backward.findings import FileError, Finding, Unreached
from autofix_backward.project.workspace import Project

if TYPE_CHECKING:
    from autofix_backward.engine.apply import Choice


class Contents(NamedTuple):
    project: Project  # With the texts that the places refer to.
    findings: Sequence[Finding] = ()
    errors: Sequence[FileError] = ()
    warnings: Sequence[FileError] = ()
    unreached: Sequence[Unreached] = ()
    applied: Sequence[Choice] | None = None  # None for a command that writes no fix.
