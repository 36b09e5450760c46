"""`apply --only`: the fixes that were named, through every analysis between them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from autofix_backward.cli.terminal import Failure
from autofix_backward.engine.apply import Repairs
from autofix_backward.findings import FileError, Finding, Fix

_NAMES_AND_NUMBERS = re.compile(r"`.*?`|\d+")


class Selection:
    def __init__(self, words: Sequence[str], repairs: Repairs, *, unsafe: bool) -> None:
        """Raises Failure unless each word names a fix that may be applied."""
        self._unsafe = unsafe
        self._named: dict[str, tuple[Finding, Fix]] = {}
        findings = {finding.id: finding for finding in repairs.pending}
        for word in words:
            name, colon, number = word.partition(":")
            try:
                if name not in findings:
                    raise Failure(
                        "no finding has this id. Take one from `autofix check --format json`, "
                        "with the same paths and options"
                    )
                finding = findings[name]
                fix = _numbered(finding, number if colon else "1")
                # To give its number is to have read it, as at the prompt.
                if not (fix.safe or unsafe or colon):
                    raise Failure(
                        f"its best fix is unsafe: {fix.unsafe_because}. "
                        f"To take it, give `--only {name}:1`, or --unsafe-fixes"
                    )
                if self._named.setdefault(name, (finding, fix)) != (finding, fix):
                    raise Failure("another fix of this finding is named too")
            except Failure as error:
                raise Failure(f"--only {word}: {error}") from None

    def choose(self, finding: Finding) -> Fix | None:
        fix = self._same_fix(finding)
        has_become_unsafe = fix and not fix.safe and self._named[finding.id][1].safe
        return None if has_become_unsafe and not self._unsafe else fix

    def _same_fix(self, finding: Finding) -> Fix | None:
        """An earlier fix may have changed the order of these, or a name or a line in a title."""
        if finding.id not in self._named:
            return None
        first, named = self._named[finding.id]
        same = [fix for fix in finding.fixes if fix.title == named.title]
        if len(same) != 1 and len(finding.fixes) == len(first.fixes):
            fix = finding.fixes[first.fixes.index(named)]
            return fix if _kind(fix) == _kind(named) else None
        # Of several with one title, a single one may be any.
        is_clear = len(same) == 1 == sum(fix.title == named.title for fix in first.fixes)
        return same[0] if is_clear or same == [named] else None

    def failures(self, repairs: Repairs) -> Iterator[FileError]:
        """For each named finding that is still there."""
        for finding in repairs.findings:
            if finding.id in self._named:
                cause = "its fix was refused"
                if (fix := self._same_fix(finding)) is None:
                    cause = "the other fixes have changed what it needs, so check again"
                elif not self.choose(finding):
                    cause = f"the other fixes have made its fix unsafe: {fix.unsafe_because}"
                line = repairs.project.source(finding.span.path).line_name(finding.span.line)
                yield FileError(
                    finding.span.path, f"{finding.id}, at {line}, is not fixed: {cause}"
                )

    def ended_by_others(self, repairs: Repairs) -> list[str]:
        findings = (*repairs.findings, *(choice.finding for choice in repairs.applied))
        return sorted(self._named.keys() - {finding.id for finding in findings})


def _numbered(finding: Finding, number: str) -> Fix:
    fixes = {str(n): fix for n, fix in enumerate(finding.fixes, 1)}
    if not fixes:
        raise Failure(f"this finding has no fix: {finding.advice or finding.message}")
    if number not in fixes:
        raise Failure(f"there is no such fix; this finding has {' and '.join(fixes)}")
    return fixes[number]


def _kind(fix: Fix) -> str:
    return _NAMES_AND_NUMBERS.sub("", fix.title)
