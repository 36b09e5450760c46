import ast
from pathlib import Path

import pytest

from autofix_backward.catalogue import RULES
from autofix_backward.findings import Finding, Span
from autofix_backward.project.noqa import directives, is_suppressed, removal, suppressions
from autofix_backward.project.notebooks.source import NotebookSource
from autofix_backward.project.source import Source

OPTIMIZER_HOOK = next(rule for rule in RULES if rule.name == "duplicate-optimizer-hook")

PATH = Path("/project/train.py")


def finding(line=1, code="AB001"):
    return Finding(OPTIMIZER_HOOK._replace(code=code), Span(PATH, line, 1, line, 2), "", "")


@pytest.mark.parametrize(
    ("text", "suppressed"),
    [
        ("x  # noqa: AB001", True),
        ("x  #NOQA:E501,ab001 it is meant", True),
        ("x  # type: ignore # noqa: F401 AB001", True),
        ("x  # noqa: E501  # noqa: AB001", True),
        ("x  # noqa", True),
        ("x  # noqa AB001", True),
        ("x  # noqa E501", False),
        ("x  # noqa: E501", False),
        ("x  # noqa: AB0011", False),
        ("x  # noqa: E501 unlike AB001", False),
        ("x = '# noqa: AB001'", False),
        ("x = '''# noqa: AB001\n'''", False),
        ("x\n# noqa: AB001", False),
        ("f(x,\n  y)  # noqa: AB001", True),
        ("x += (\n  # noqa: AB001\n  y\n)", True),
        ("if (\n  x\n):  # noqa: AB001\n  y", True),
        ("if (\n  x\n):\n  y  # noqa: AB001", False),
        ("f(x,\n  y)\nz  # noqa: AB001", False),
        ("f(x,\n  y)  # noqa", False),
    ],
)
def test_reading(text, suppressed):
    assert is_suppressed(Source.from_text(PATH, text), finding()) is suppressed


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("é = '😀'", "é = '😀'  # noqa: AB001"),
        ("x  # why\n", "x  # why  # noqa: AB001\n"),
        ("x  # noqa: E501 too long\n", "x  # noqa: E501, AB001 too long\n"),
        ("f(x,\n  y)\n", "f(x,  # noqa: AB001\n  y)\n"),
        ("x = a + \\\n  b\ny\n", "x = a + \\\n  b  # noqa: AB001\ny\n"),
        ("x = f'''{a}\n# b\n'''\ny\n", "x = f'''{a}\n# b\n'''  # noqa: AB001\ny\n"),
        ("    x\n    y\n", "    x  # noqa: AB001\n    y\n"),
        ("x  # noqa: AB001\n", "x  # noqa: AB001\n"),
    ],
)
def test_adding(before, after, newline):
    source = Source.from_text(PATH, before.replace("\n", newline))
    edited = source.edited(suppressions(source, [finding()]))
    assert edited.text == after.replace("\n", newline)
    assert is_suppressed(edited, finding())
    assert ast.dump(edited.tree) == ast.dump(source.tree)


def test_findings_on_one_line_share_a_comment_also_in_a_notebook():
    source = NotebookSource(PATH, ["!echo don't", "%time x.backward()", "y"])
    edited = source.edited(suppressions(source, [finding(2, "AB002"), finding(2), finding(3)]))
    assert [cell.text for cell in edited.cells[1:]] == [
        "%time x.backward()  # noqa: AB001, AB002",
        "y  # noqa: AB001",
    ]


@pytest.mark.parametrize(
    ("text", "suppressed"),
    [
        ("# noqa: AB001\nx", False),
        ("if y:  # noqa: AB001\n  x", False),
        ("f(  # noqa: AB001\n  x)", True),
    ],
)
def test_a_comment_on_the_line_above(text, suppressed):
    assert is_suppressed(Source.from_text(PATH, text), finding(2)) is suppressed


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("é = '😀'  # noqa: AB001", "é = '😀'"),
        ("x  # noqa: AB001,  \ny\n", "x\ny\n"),
        ("x  # noqa: AB001, E501\n", "x  # noqa: E501\n"),
        ("x  # NOQA:E501,ab001,AB002 long\n", "x  # NOQA:E501,AB002 long\n"),
        ("x  # noqa: E501 AB001\n", "x  # noqa: E501\n"),
        ("x  # noqa: AB001 - it is meant\n", "x  # it is meant\n"),
        ("x  # type: ignore  # noqa: AB001\n", "x  # type: ignore\n"),
        ("x  # noqa: AB001  # noqa: E501\n", "x  # noqa: E501\n"),
        ("x\n    # noqa: AB001\ny\n", "x\ny\n"),
        ("  # noqa: AB001 # why\ny\n", "  # why\ny\n"),
    ],
)
def test_removing(before, after, newline):
    source = Source.from_text(PATH, before.replace("\n", newline))
    edit = removal(source, next(directives(source)), ["AB001"])
    assert source.edited([edit]).text == after.replace("\n", newline)


def test_removing_stays_within_a_cell():
    source = NotebookSource(PATH, ["x\n# noqa: AB001", "# noqa: AB001\ny  # noqa: AB001", "z"])
    edited = source.edited(removal(source, each, ["AB001"]) for each in directives(source))
    assert [cell.text for cell in edited.cells] == ["x\n", "y", "z"]
