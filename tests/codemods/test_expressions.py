import pytest

from autofix_codemods.plans import (
    Change,
    Cut,
    Each,
    Entries,
    Fields,
    Keyword,
    Maybe,
    Named,
    One,
    Range,
    Replace,
    TensorOrTuple,
)
from tests.codemods.tools import Expr, changes_of, check, declines

TUPLE = Each("tuple", One())


@pytest.mark.parametrize(
    ("code", "text", "shape", "expected"),
    [
        ("f(x)", "x", One("item"), "f(x.item())"),
        ("f(x)", "x", One("leaf"), "f(x.detach().requires_grad_())"),
        ("f(a + b)", "a + b", One(), "f((a + b).detach())"),
        ("(a + b) * c", "a + b", One(), "(a + b).detach() * c"),
        ("y = (\n  a\n  + b\n)", "a\n  + b", One(), "y = (\n  a\n  + b\n).detach()"),
        ("y = -x", "-x", One(), "y = (-x).detach()"),
        ("y = await x", "await x", One(), "y = (await x).detach()"),
        ("é = 'ü' + x", "x", One(), "é = 'ü' + x.detach()"),
        ("y = g(f'{ a }')", "g(f'{ a }')", One(), "y = g(f'{ a }').detach()"),
        ("f'{x:.3f}'", "x", One("item"), "f'{x.item():.3f}'"),
        ("@d(x)\ndef f(): pass", "x", One(), "@d(x.detach())\ndef f(): pass"),
        ("if a: b\nelif x: c", "x", One(), "if a: b\nelif x.detach(): c"),
        ("y = f(t)", "f(t)", TUPLE, "y = tuple(v.detach() for v in f(t))"),
        ("y = x", "x", Each("list", TUPLE), "y = [tuple(t.detach() for t in part) for part in x]"),
        ("y = k", "k", Each("dict", One()), "y = {key: v.detach() for key, v in k.items()}"),
        ("y = x", "x", Named(One()), "y = type(x)(*(t.detach() for t in x))"),
        ("y = x", "x", Fields((One(), None)), "y = (x[0].detach(), x[1])"),
        ("y = x", "x", Fields((One(),)), "y = (x[0].detach(),)"),
        ("y = x", "x", Entries((("a", One()),)), 'y = {**x, "a": x["a"].detach()}'),
        ('f"{x}"', "x", Entries((("a", One()),)), "f\"{({**x, 'a': x['a'].detach()})}\""),
        ("f(x)", "x", Maybe(One()), "f(x.detach() if x is not None else None)"),
        ("x or z", "x", Maybe(One()), "(x.detach() if x is not None else None) or z"),
        (
            "return(a or b)",
            "a or b",
            Each("dict", One()),
            "return{k: v.detach() for k, v in (a or b).items()}",
        ),
        ("y = h, a + b, 0", "h, a + b, 0", TUPLE, "y = h.detach(), (a + b).detach(), 0"),
        ("y = (h, f())", "(h, f())", Fields((None, One())), "y = (h, f().detach())"),
        ("y = (h, c)", "(h, c)", TensorOrTuple(), "y = (h.detach(), c.detach())"),
        ("y = [h, *r]", "[h, *r]", Maybe(TUPLE), "y = [h.detach(), *[t.detach() for t in r]]"),
        ("y = [f(a) for a in b]", "[f(a) for a in b]", TUPLE, "y = [f(a).detach() for a in b]"),
        (
            "{'a': f(), 'b': c}",
            "{'a': f(), 'b': c}",
            Entries((("a", One()),)),
            "{'a': f().detach(), 'b': c}",
        ),
        ("{'a': b}", "{'a': b}", Each("dict", One()), "{'a': b.detach()}"),
    ],
)
def test_cut(code, text, shape, expected):
    check(code, expected, Cut(Expr(text), shape))


@pytest.mark.parametrize(
    ("code", "text", "shape", "reason"),
    [
        ("y = f()", "f()", Maybe(One()), "call twice"),
        ("y = f().h", "f().h", Fields((One(), None)), "call twice"),
        ("y = (z := x)", "z := x", TUPLE, "assignment"),
        ("x = y", "x", One(), "is read"),
        ("f(*x)", "*x", One(), "is read"),
        ("y = 0", "0", One(), "constant"),
        ("y = (h, c)", "(h, c)", Fields((One(),)), "shape"),
        ("y = {'a': b}", "{'a': b}", Entries((("c", One()),)), "shape"),
        ("y = [a]", "[a]", Each("dict", One()), "shape"),
        ("f'{x=}'", "x", One(), "own text"),
    ],
)
def test_cut_declines(code, text, shape, reason):
    declines(code, reason, Cut(Expr(text), shape))


def test_a_range_must_be_a_node():
    declines("y = abc", "no expression", Cut(Range(4, 6), One()))
    declines("y = abc", "no expression", Cut(Range(40, 60), One()))


def test_changes_are_minimal():
    assert changes_of("y = f(a, b)", Cut(Expr("f(a, b)"), One())) == [Change(11, 11, ".detach()")]
    assert changes_of("f(a, k=1)", Keyword(Expr("f(a, k=1)"), "k", None)) == [Change(3, 8, "")]
    assert changes_of("f(k=1)", Keyword(Expr("f(k=1)"), "k", "1")) == []


def test_a_huge_sum_never_reaches_libcst():
    total = " + ".join(["a"] * 900)
    call = f"f({total})"
    plans = Cut(Range(2, len(call) - 1), One()), Keyword(Range(0, len(call)), "k", "1")
    check(call, f"f(({total}).detach(), k=1)", *plans)
    declines("f()", "too long", Keyword(Expr("f()"), "k", total + " + a" * 500))


@pytest.mark.parametrize(
    ("code", "text", "new", "expected"),
    [
        ("x.backward()", "x", "a + b", "(a + b).backward()"),
        ("x.backward()", "x", "(a + b)", "(a + b).backward()"),
        ("(x).backward()", "x", "a + b", "(a + b).backward()"),
        ("x - y", "x", "a - b", "a - b - y"),
        ("y - x", "x", "a - b", "y - (a - b)"),
        ("x ** 2", "x", "-a", "(-a) ** 2"),
        ("f(x)", "x", "a, b", "f((a, b))"),
        ("y = x", "x", "(a), (b)", "y = (a), (b)"),
        ("x = 'y'", "x", 'd["k"]', "d['k'] = 'y'"),
        ("sum(a for a in b)", "(a for a in b)", "c", "sum(c)"),
        ("y = not[x]", "[x]", "z", "y = not z"),
    ],
)
def test_replace(code, text, new, expected):
    check(code, expected, Replace(Expr(text), new))


def test_replace_declines():
    declines("y = x", "not an expression", Replace(Expr("x"), "a = b"))
    declines("x = y", "not valid Python", Replace(Expr("x"), "f()"))


@pytest.mark.parametrize(
    ("code", "value", "expected"),
    [
        ("f()", "True", "f(k=True)"),
        ("f(a)", "True", "f(a, k=True)"),
        ("f( a, )", "True", "f( a, k=True, )"),
        ("f(k = False)", "True", "f(k = True)"),
        ("f(a for a in b)", "True", "f((a for a in b), k=True)"),
        ("f(\n  a,  # c\n)", "True", "f(\n  a,  # c\n  k=True,\n)"),
        ("f(\r\n\ta  # c\r\n)", "True", "f(\r\n\ta,  # c\r\n\tk=True\r\n)"),
        ("f(\n  a, b\n)", "True", "f(\n  a, b, k=True\n)"),
        ("f(k=True)", None, "f()"),
        ("f(k=(True),)", None, "f()"),
        ("f(a, k=True)", None, "f(a)"),
        ("f(k=True, b=1)", None, "f(b=1)"),
        ("f(a, k=True, b=1)", None, "f(a, b=1)"),
        ("f(\n  k=True\n)", None, "f()"),
        ("f(a,\n  k=True)", None, "f(a)"),
        ("f(a, \\\n  k=True)", None, "f(a)"),
        ("f(k=True,\n  b=1)", None, "f(b=1)"),
        ("f(a, k=True,\n  b=1)", None, "f(a,\n  b=1)"),
        ("f(a,  # c\n  k=True)", None, "f(a  # c\n  )"),
        ("f(\n  a,  # c\n  k=True,  # its own\n)", None, "f(\n  a,  # c\n)"),
        ("f(\r\n  k=True,\r\n  # c\r\n  b=1,\n)", None, "f(\r\n  # c\r\n  b=1,\n)"),
        ("(a or f)(f'{ a }', k=True)", None, "(a or f)(f'{ a }')"),
    ],
)
def test_keyword(code, value, expected):
    check(code, expected, Keyword(Range(0, len(code)), "k", value))


def test_keyword_declines():
    declines("f(a)", "no `k` argument", Keyword(Expr("f(a)"), "k", None))
    declines("f(**a)", "may hold `k`", Keyword(Expr("f(**a)"), "k", "True"))
    declines("f[a]", "not a call", Keyword(Expr("f[a]"), "k", "True"))
