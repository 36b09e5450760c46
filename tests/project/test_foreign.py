"""Trees that only a later Python makes, forged from programs that this one can parse."""

import ast
import sys
import sysconfig
from pathlib import Path

import libcst
import pytest

from autofix_backward.project.syntax import foreign, parse
from tests.harness import checked
from tests.lsp.programs import SUMMED

_PARSE = ast.parse


def forge(monkeypatch, change):
    """`change` is given each node that is parsed."""

    def forged(code, *args, **kwargs):
        tree = _PARSE(code, *args, **kwargs)
        if sys._getframe(1).f_code is parse.__code__:
            for node in list(ast.walk(tree)):
                change(node)
        return tree

    monkeypatch.setattr(ast, "parse", forged)
    monkeypatch.setattr(foreign, "NEWEST_KNOWN", (3, 0))


def unheard_of(node):
    node.__class__ = type("Novel", type(node).__bases__, {"_fields": node._fields})


def novel(kind):
    def change(node):
        for name, field in ast.iter_fields(node):
            if isinstance(field, kind) and not field._fields:  # All trees share such a node.
                setattr(node, name, field := kind())
                unheard_of(field)
        if isinstance(node, kind) and node._fields:
            unheard_of(node)

    return change


def without(kind, name):
    return lambda node: isinstance(node, kind) and setattr(node, name, None)


def replaced(code):
    return [each.id for each in ast.walk(parse(code)) if isinstance(each, foreign.Foreign)]


CHANGES = [
    (novel(ast.SetComp), "z = {a for a in y}", "({a for a in y})"),
    (novel(ast.Assert), "assert x, y", "assert x, y"),
    (novel(ast.While), "while x:\n    x = y", "while x:\n    x = y"),
    (novel(ast.MatMult), "z = 1 + x @ y", "(x @ y)"),
    (novel(ast.MatMult), "x @= y", "x @= y"),
    (novel(ast.MatchStar), "match x:\n    case [*z]: y", "match x:\n    case [*z]: y"),
    (novel(ast.Starred), "z, *w = x", "z, *w = x"),
    (without(ast.Starred, "value"), "z = print(*x)", "(print(*x))"),
    (novel(ast.Lambda), "z = f'{(lambda: x)}'", "(lambda: x)"),
    (without(ast.DictComp, "value"), "z = {a: 0 for a in y}", "({a: 0 for a in y})"),
    (without(ast.Slice, "lower"), "z = x[1:]", None),
    (without(ast.Lambda, "body"), "z = map(lambda: x, y)", "(lambda: x)"),
    (without(ast.Assert, "test"), "assert x", "assert x"),
    (without(ast.comprehension, "iter"), "z = [a for a in y]", "([a for a in y])"),
]


@pytest.mark.parametrize(("change", "code", "text"), CHANGES, ids=[each[1] for each in CHANGES])
def test_the_least_is_replaced_and_the_rest_is_still_repaired(monkeypatch, change, code, text):
    forge(monkeypatch, change)
    assert replaced(code) == ([text] if text else [])
    with checked({"train.py": f"x, y = input(), input()\n{code}\n{SUMMED}"}) as repairs:
        (finding,) = repairs.findings
        assert finding.rule.code == "AB001" and finding.fixes


def test_a_backward_in_an_unknown_statement_is_said_to_be_unreached(monkeypatch):
    forge(monkeypatch, novel(ast.For))
    with checked({"train.py": SUMMED}) as repairs:
        assert not repairs.findings
        (unreached,) = repairs.result.unreached
        assert "backward" in SUMMED.splitlines()[unreached.span.line - 1]


def test_foreign_code_keeps_its_text_in_a_message(monkeypatch):
    forge(monkeypatch, novel(ast.SetComp))
    assert ast.unparse(parse("f({a  for a in y})")) == "f(({a  for a in y}))"


def test_no_syntax_of_this_python_is_foreign_by_oversight(monkeypatch):
    monkeypatch.setattr(foreign, "NEWEST_KNOWN", (3, 0))
    for name in ("dataclasses.py", "traceback.py", "asyncio/tasks.py"):
        assert replaced(Path(sysconfig.get_path("stdlib"), name).read_text()) == []
    bases = ast.stmt, ast.expr, ast.pattern, ast.operator, ast.unaryop, ast.cmpop
    kinds = (kind for base in bases for kind in base.__subclasses__())
    for kind in (kind for kind in kinds if kind.__module__ == "ast"):
        assert set(foreign._REQUIRED[kind.__name__]) <= set(kind._fields)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
def test_unpacking_in_a_dict_comprehension_is_foreign():
    assert replaced("z = {  # all\n  **a for a in y}") == ["({  # all\n  **a for a in y})"]


def test_code_that_libcst_cannot_parse_gets_advice_in_place_of_a_fix(monkeypatch):
    parse_module = libcst.parse_module
    monkeypatch.setattr(libcst, "parse_module", lambda text: parse_module(f"{text}\n?"))
    with checked({"train.py": SUMMED}) as repairs:
        (finding,) = repairs.findings
        assert finding.advice and not finding.fixes
