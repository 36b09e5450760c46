"""Finds the codes in `# noqa` comments that suppress nothing, where that is certain."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from autofix_backward.catalogue import RULES, UNUSED_NOQA
from autofix_backward.engine.check.survey import entries
from autofix_backward.findings import Finding
from autofix_backward.project import noqa
from autofix_backward.project.source import Source, SourceError

if TYPE_CHECKING:
    from autofix_backward.engine.check.result import Merger, Result

_MAY_HAVE_ONE = re.compile(r"(?i)noqa.*AB[0-9]")
_JUDGED = {rule.code for rule in RULES if rule != UNUSED_NOQA}


class Code(NamedTuple):
    source: Source
    directive: noqa.Directive
    code: str


def written(merger: Merger) -> Iterator[Code]:
    """In the files for which this rule is on."""
    for path in merger.files.paths:
        if merger.settings.reports(UNUSED_NOQA, path):
            with suppress(SourceError):
                source = merger.project.source(path)
                if _MAY_HAVE_ONE.search(source.text) and not source.skipped and source.tree:
                    for directive in noqa.directives(source):
                        codes = (x for x in dict.fromkeys(directive.codes) if x in _JUDGED)
                        yield from (Code(source, directive, code) for code in codes)


def unused(codes: Sequence[Code], merger: Merger, result: Result) -> list[Code]:
    """As far as this check can tell. Its reports also hold the findings of rules that are off."""
    sources = {each.source.path: each.source for each in codes}
    used = {
        (directive, finding.rule.code)
        for report in result.reports.values()
        for finding in report.findings
        if finding.span.path in sources
        for directive, _ in noqa.directives_for(sources[finding.span.path], finding)
    }
    is_checked = cache(lambda path: _is_checked(path, merger, result))
    return [x for x in codes if (x.directive.span, x.code) not in used if is_checked(x.source.path)]


def _is_checked(path: Path, merger: Merger, result: Result) -> bool:
    """Every program that may have a finding there was analysed in full."""
    dependants = {path, *merger.around.dependants(path)}
    if any(each.path in dependants for each in (*result.errors, *result.unreadable)):
        return False
    if entries(merger.project, sorted(dependants - {*merger.files.paths, *result.reports})):
        return False
    reached = {call for report in result.reports.values() for call in report.backward_calls}
    return not any(
        report.cut_short or report.errors or {x.span for x in report.unreached} - reached
        for entry, report in result.reports.items()
        if entry in dependants or path in report.reads
    )


def findings(codes: Sequence[Code], fixes: bool) -> Iterator[Finding]:
    from autofix_backward.repairs.obligations import make_fix

    for (source, directive), group in groupby(codes, lambda each: each[:2]):
        names = [each.code for each in group]
        listed, edits = ", ".join(names), [noqa.removal(source, directive, names)]
        title = f"remove {listed} from the comment"
        fix = make_fix(title, "The program is the same.", edits, (), ())
        message = f"`# noqa: {listed}` suppresses nothing"
        label = f"no {' or '.join(names)} is found here"
        yield Finding(UNUSED_NOQA, directive.span, message, label, fixes=(fix,) * fixes)
