import ast

import pytest

from autofix_backward.engine.entries import differentiates, imported_names
from autofix_backward.facts.events import Update
from autofix_backward.queries.gaps import reaching
from tests.harness import checked
from tests.interpreter.running import program, runs
from tests.project.test_foreign import forge, novel

LOOP = """
    h = a(x)
    for _ in range(3):
        {}
        a_opt.zero_grad()
        loss.backward()
        a_opt.step()
"""


def unpacking(node):
    """`[+a for ...]` stands for 3.15's `[*a for ...]`."""
    if isinstance(getattr(node, "elt", None), ast.UnaryOp):
        node.elt = ast.copy_location(ast.Starred(node.elt.operand, ast.Load()), node.elt)


def codes(text):
    with checked({"train.py": program(text)}) as repairs:
        return [each.rule.code for each in repairs.findings]


@pytest.mark.parametrize(
    "line",
    [
        "loss = torch.stack([+pair for pair in [(a(x), {})]]).sum()",
        "loss = sum(+pair for pair in [(a(x), {})]).sum()",
        "every = (+pair for pair in [(a(x), {})]); loss = sum(every).sum()",
    ],
)
def test_unpacking_in_a_comprehension_passes_each_graph_on(monkeypatch, line):
    forge(monkeypatch, unpacking)
    assert codes(LOOP.format(line.format("h"))) == ["AB005"]
    assert codes(LOOP.format(line.format("h.detach()"))) == []


def test_weights_that_are_unpacked_into_an_optimizer_are_trained(monkeypatch):
    forge(monkeypatch, unpacking)
    loop = """
        both = torch.optim.SGD([+net.parameters() for net in {}], lr=0.1)
        for _ in range(3):
            a.zero_grad()
            b.zero_grad()
            b(a(x)).sum().backward()
            both.step()
    """

    def stepped(nets):
        (run,) = runs(loop.format(nets))
        return len(next(x for x in run.trace.events if isinstance(x, Update)).leaves)

    assert stepped("(a, b)") == 2 * stepped("(a,)") > 0


def test_foreign_syntax_is_a_gap_that_reaches_its_variables(monkeypatch):
    forge(monkeypatch, novel(ast.SetComp))
    (run,) = runs("h, g = a(x), b(x)\nz = {each for each in [h]}\n")
    h, g = (run.modules[0].variables[name] for name in "hg")
    assert reaching(run, [h]) and not reaching(run, [g])


def test_a_foreign_statement_may_clear_the_gradients_or_set_a_variable(monkeypatch):
    clearing = "for _ in range(3):\n    assert {}\n    a(x).sum().backward()\n    a_opt.step()\n"
    setting = LOOP.format("assert (h := a(x)) is not None; loss = h.sum()")
    forge(monkeypatch, novel(ast.Assert))
    assert codes(clearing.format("x")) == ["AB201"]
    assert codes(clearing.format("a_opt")) == []
    assert codes(setting) == []


def test_lazy_imports_are_imports():
    assert set(imported_names("lazy import a\nlazy from .b import c")) == {
        ("a", 0),
        ("b", 1),
        ("b.c", 1),
    }
    assert not differentiates("lazy import paddle\nloss.backward()")
    assert differentiates("import paddle\nlazy import torch\nloss.backward()")
