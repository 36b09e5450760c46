"""Writes each plain `x.backward()` twice, one at a time, and lists those that draw no new finding.

    python -m benchmarks.doubled PROJECT...

Each PROJECT is the folder of one repository or unpacked wheel. Mutants exist only in memory.
"""

from __future__ import annotations

import ast
import gc
from collections.abc import Iterator

from autofix_backward.findings import Edit
from autofix_backward.project.collector import relaxed_collector
from autofix_backward.project.source import Source
from autofix_backward.syntax.backwards import is_other_framework
from autofix_backward.syntax.scanning import statements_in
from benchmarks.mutations import Subject, projects_parser


def doublings(source: Source) -> Iterator[tuple[int, Edit]]:
    """A plain call has no arguments, and is on a variable, an attribute or an item."""
    if ".backward()" not in source.text or is_other_framework(source.text):
        return
    for statement in statements_in(source.tree.body):
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(loss, "backward"), [], [])) if _is_plain(loss):
                span = source.span(statement)
                end = source.offset(span.end_line, span.end_column)
                before = source.lines[span.line - 1][: span.column - 1]
                separator = "; " if before.strip() else f"\n{before}"
                yield span.line, Edit(source.path, end, end, separator + ast.unparse(statement))


def _is_plain(loss: ast.expr) -> bool:
    is_computed = any(
        isinstance(each, (ast.Call, ast.BinOp, ast.UnaryOp)) for each in ast.walk(loss)
    )
    return not is_computed and ast.unparse(loss) != "self"


def outcomes(subject: Subject) -> Iterator[tuple[str, bool]]:
    """Each place, and whether its mutant is found."""
    for place, _, edit in subject.mutants(doublings):
        yield place, bool(subject.new_codes([edit]))


def main() -> None:
    parser = projects_parser(__doc__)
    found = total = 0
    with relaxed_collector():
        for folder in parser.parse_args().projects:
            for place, is_found in outcomes(Subject(folder)):
                found, total = found + is_found, total + 1
                if not is_found:
                    print(place, flush=True)
            gc.collect()  # A project's runs outlive the youngest generation.
    print(f"{found} of {total} doubled calls draw a new finding ({found / max(total, 1):.1%})")


if __name__ == "__main__":
    main()
