"""`autofix` with an engine that reports marked calls, to put the commands in any situation.

`SAFE(x)` has a safe fix, `RISKY(x)` an unsafe one, `EITHER(x)` two, and `STUCK(x)` none.
The fix of `CHAIN(x)` uncovers `SAFE(x)`.
"""

import re

from autofix_backward.cli import main
from autofix_backward.engine.check import survey, task
from autofix_backward.findings import Edit, Finding, Fix, Report, Span
from tests.report.building import RULE

REPLACEMENTS = {
    "SAFE": ["cut"],
    "RISKY": ["risked"],
    "EITHER": ["first", "second"],
    "STUCK": [],
    "CHAIN": ["SAFE"],
}


def entries(project, paths):
    return list(paths)


def analyse(project, path, *, files, fixes, crash, first_look, replacements=REPLACEMENTS):
    source = project.source(path)
    findings = []
    for match in re.finditer(rf"\b({'|'.join(replacements)})(?=\()", source.text):
        span = Span(path, *source.position(match.start()), *source.position(match.end()))
        reason = "it changes results" if match[0] == "RISKY" else None
        offers = tuple(
            Fix(f"call {new}", f"It means {new}.", (Edit(path, *match.span(), new),), reason)
            for new in replacements[match[0]]
        )
        if crash is None or any((path, span.line) == (f.path, f.number) for f in crash.reached):
            findings.append(Finding(RULE, span, f"{match[0]} is wrong", "here", (), offers))
    calls = frozenset(finding.span for finding in findings)
    return Report(tuple(findings), backward_calls=calls, notes=("gave up",))


if __name__ == "__main__":
    survey.find_entries, task.analyse = entries, analyse
    main()
