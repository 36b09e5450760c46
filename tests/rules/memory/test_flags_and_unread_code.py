"""AB009 where code that cannot be read may be what needs the flag."""

import textwrap

import pytest

from autofix_backward.engine.apply import best_fix
from tests.harness import AS_BEFORE, checked
from tests.settings import DATA

VENDOR = """
# file: vendor.py
import torch
from torch import nn

teacher = nn.Linear(3, 3)
kept = []

def soften(x):
    return x.tanh()

def predict(model, x):
    return model(x).tanh()

def teach(x):
    return teacher(x).tanh()

def table(rows):
    return teacher(torch.ones(rows, 3)).tanh()

TABLE = table(6)

def load(x):
    return [(x, x), (-x, x)]

def smooth(x):
    kept.append(x.tanh() + sum(kept[-1:]))
    return kept[-1]

def advance(model, x):
    return smooth(model(x))

def blend(x, memory):
    memory.append(x.tanh())
    return sum(memory)

def inspect(thing):
    pass

def remember(x):
    kept.append(x)

def recall():
    return kept.pop()

def again():
    recall().sum().backward()

def penalty(model):
    return model.h.square().mean()

def add_memory(model):
    model.register_forward_hook(lambda module, args, out: smooth(out))

class Targets:
    def __init__(self, model):
        self.table = predict(model, torch.ones(6, 3))

class Base(nn.Module):
    def report(self):
        pass
"""
UNREAD = DATA.plus(
    """
    import vendor

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.h = nn.GRUCell(3, 3), None

        def forward(self, x):
            self.h = self.cell(x, self.h)
            return self.h

    model, big, net = nn.Linear(3, 3), nn.Linear(3, 3), Net()
    opt = torch.optim.SGD(model.parameters(), lr=0.1)
    pool = torch.randn(6, 3)
    """
)
FLAG = "retain_graph=True"


def loop(before="", forward="model(x)", between="pass", after="pass"):
    return f"""{before}
for x, y in batches:
    opt.zero_grad()
    loss = mse_loss({forward}, y)
    {between}
    loss.backward({FLAG})
    {after}
    opt.step()
"""


def assert_needed(program):
    UNREAD.fails(program.replace(FLAG, "") + VENDOR)


NEEDED = {
    "hoisted": loop("soft = vendor.soften(big(pool))", "model(x) + soft"),
    "hoisted, given a model": loop("soft = vendor.predict(big, pool)", "model(soft)"),
    "hoisted, with its own weights": loop("soft = vendor.teach(pool)", "model(soft)"),
    "hoisted, and a part": loop("soft = vendor.soften(big(pool))", "model(x) + soft[0]"),
    "hoisted, and looped over": loop(
        "rows = vendor.soften(big(pool))", "model(x) + sum(row for row in rows)"
    ),
    "on a hoisted value": loop("h = big(pool).exp()", "model(x) + vendor.soften(h)"),
    "on a hoisted value, for some inputs": """
h = big(pool).exp()
for x, y in batches:
    loss = mse_loss(model(x) + vendor.soften(h), y)
    torch.autograd.grad(loss, [model.weight, big.weight], retain_graph=True)
""",
    "on a state": loop("h = pool", "model(x) + h", "h = vendor.soften(big(h))"),
    "given a model": loop("", "model(x) + vendor.advance(big, x)"),
    "given a list": loop("memory = []", "model(x) + vendor.blend(big(x), memory)"),
    "no cut of a model": loop("", "model(net(x))", "vendor.inspect(net)"),
    "no cut of a model, afterwards": loop("", "model(net(x))", after="vendor.inspect(net)"),
    "no cut of a model, first": loop("", "model(net(x))").replace(
        "opt.zero_grad()", "vendor.inspect(net); opt.zero_grad()"
    ),
    "no cut of a list": loop(
        "state = [pool]", "model(state[0])", "state = [big(state[0])]; vendor.inspect(state)"
    ),
    "no cut of a list, before another backward": """
both = [big(pool).exp()]
(both[0] * 2).sum().backward(retain_graph=True)
vendor.inspect(both)
model(both[0]).sum().backward()
""",
    "no cut of a hoisted list": loop("soft = [big(pool)]; vendor.inspect(soft)", "model(soft[0])"),
    "no cut of a hoisted attribute": loop("net(pool); vendor.inspect(net)", "model(net.h)"),
    "no cut by a base class": loop(
        "class Child(Net, vendor.Base): pass\nnet = Child()", "model(net(x))", "net.report()"
    ),
    "kept for its own backward": loop(between="vendor.remember(loss)", after="vendor.again()"),
    "kept for a second loss": loop(
        between="vendor.remember(loss)", after="(vendor.recall() * model.bias).sum().backward()"
    ),
    "a second loss from an attribute": """
net(pool).sum().backward(retain_graph=True)
vendor.penalty(net).backward()
""",
}
# Each looks like code that needs no flag, in which the finding is right.
UNCERTAIN = {
    "a function with a memory": loop("", "model(x) + vendor.smooth(big(x))"),
    "a hook": loop("vendor.add_memory(big)", "model(big(x))"),
    "an object": loop("targets = vendor.Targets(big)", "model(targets.table)"),
    "made from constants": loop("soft = vendor.table(6)", "model(soft)"),
    "made from constants, and indexed": loop("soft = vendor.table(6)", "model(x) + soft[0]"),
    "made from constants, and scaled": loop("soft = vendor.table(6)", "model(soft * x)"),
    "made from constants, and joined": loop(
        "rows = []; rows.append(vendor.table(6))", "model(torch.stack([*rows, x]).sum(0))"
    ),
    "made from constants, by a helper": loop(
        "def make(): return vendor.table(6).exp()\nsoft = make()", "model(soft * x)"
    ),
    "made from constants, as a default": loop(
        "def run(x, soft=vendor.table(6)): return model(soft * x)", "run(x)"
    ),
    "made from constants, for a model": loop(
        "class Scaled(nn.Module):\n"
        "    def __init__(self, soft): super().__init__(); self.register_buffer('by', 2 * soft)\n"
        "    def forward(self, x): return model(self.by * x)\n"
        "scaled = Scaled(vendor.table(6))",
        "scaled(x)",
    ),
    "made from constants, in a dict": loop("d = {'soft': vendor.table(6)}", "model(d['soft'] * x)"),
    "made on import": loop("", "model(vendor.TABLE)"),
    "made on import, and added": loop("", "model(x) + vendor.TABLE"),
    "made on import, and converted": loop("soft = vendor.TABLE.to('cpu')", "model(x - soft)"),
    "made on import, for a lambda": loop("mix = lambda x: x * vendor.TABLE", "model(mix(x))"),
    "made on import, and imported": loop("from vendor import TABLE", "model(TABLE * x)"),
    "made on import, and imported with all": loop("from vendor import *", "model(TABLE * x)"),
    "made on import, as batches": loop("batches = [(vendor.TABLE * x, y) for x, y in batches]"),
    "a loader": loop("batches = vendor.load(vendor.teach(pool))"),
}


@pytest.mark.parametrize("name", NEEDED)
def test_a_needed_flag_is_left(name):
    assert_needed(NEEDED[name])
    UNREAD.accepts(NEEDED[name] + VENDOR)


@pytest.mark.parametrize("name", UNCERTAIN)
def test_a_needed_flag_has_no_safe_fix(name):
    assert_needed(UNCERTAIN[name])
    with checked({"train.py": UNREAD.set_up + UNCERTAIN[name]}) as repairs:
        assert not any(fix.safe for each in repairs.findings for fix in each.fixes)


def repairs(before, forward, **expected):
    UNREAD.repairs(
        f"  {before}\n"
        "  for x, y in batches:\n"
        "      opt.zero_grad()\n"
        f"-     mse_loss({forward}, y).backward({FLAG})  # AB009\n"
        f"+     mse_loss({forward}, y).backward()\n"
        "      opt.step()\n" + textwrap.indent(VENDOR, "  "),
        raises=None,
        meant=AS_BEFORE,
        **expected,
    )


@pytest.mark.parametrize(
    ("before", "forward", "assumed"),
    [
        ("pass", "vendor.soften(model(x))", "`vendor.soften(model(x))` keeps no graph"),
        ("vendor.inspect(model)", "model(x)", "`vendor.inspect(model)` keeps no graph"),
    ],
)
def test_a_flag_near_unread_code_is_dropped_after_review(before, forward, assumed):
    repairs(before, forward, safe=False, assumes=[f"{assumed} from one call to the next"])


def test_a_flag_behind_an_unread_loader_is_dropped_after_review():
    assumes = ["the result of `vendor.load(pool)` has no graph"]
    repairs("batches = vendor.load(pool)", "model(x)", safe=False, assumes=assumes)


@pytest.mark.parametrize("before", ["vendor.inspect(big)", "vendor.inspect(pool)"])
def test_unread_code_that_cannot_get_at_the_graph_changes_nothing(before):
    repairs(before, "model(x)", safe=True)


@pytest.mark.parametrize(
    ("before", "forward"),
    [
        ("soft = vendor.table(6).detach()", "model(soft * x)"),
        ("soft = torch.ones(len(vendor.TABLE), 3)", "model(soft * x)"),
        ("big = nn.Linear(vendor.teacher.in_features, 3)", "model(big(x))"),
        ("print(vendor.TABLE.shape)", "model(x.to(vendor.TABLE.device))"),
    ],
)
def test_a_package_value_that_gives_the_graph_nothing_changes_nothing(before, forward):
    repairs(before, forward, safe=True)


def test_a_flag_behind_a_package_value_is_dropped_after_review():
    assumes = ["`vendor.teacher.bias` has no graph"]
    repairs("pass", "model(x + vendor.teacher.bias)", safe=False, assumes=assumes)


@pytest.mark.parametrize(
    ("before", "target"),
    [
        ("soft = vendor.soften(big(pool))", "soft"),
        ("soft = big(pool).exp()", "vendor.soften(soft)"),
        ("soft = vendor.teach(pool)", "soft"),
        ("pass", "vendor.advance(big, x)"),
    ],
)
def test_another_repair_leaves_a_flag_that_unread_code_needs(before, target):
    program = f"""
          {before}
          h = torch.zeros(6, 3)
          for x, y in batches:
              opt.zero_grad()
              h = model(x + h).tanh()
              mse_loss(h, {target}).backward({FLAG})
              opt.step()
    """
    with checked({"train.py": UNREAD.set_up + textwrap.dedent(program)}) as found:
        done = found.apply_all(lambda finding: best_fix(finding, unsafe=True))
        repaired = done.project.source(done.project.root / "train.py").text
    UNREAD.fails(textwrap.dedent(program) + VENDOR, raises="inplace operation")
    UNREAD.accepts(repaired.removeprefix(UNREAD.set_up) + VENDOR)


def test_another_repair_drops_no_flag_safely_that_a_package_value_needs():
    program = loop("h = torch.ones(6, 3)", "h").replace(
        "    loss =", "    h = model(x + vendor.TABLE * h).tanh()\n    loss ="
    )
    assert_needed(program.replace("* h)", "* h.detach())"))
    (finding,) = UNREAD.findings(program)
    assert finding.fixes
    assert not any(fix.safe for fix in finding.fixes)


STEPS = f"""
    net = nn.Linear(3, 3)
    for x, y in batches:
        net.zero_grad()
        mse_loss(net(x), y).backward({FLAG})
"""
UNCALLED = {
    "a function": f"def train(options):{STEPS}",
    "a method": (
        f"class Trainer:\n    def train(self, options):{textwrap.indent(STEPS, '    ')}"
        "def helper():\n    pass\n"
    ),
}


@pytest.mark.parametrize("program", UNCALLED.values(), ids=UNCALLED)
def test_a_flag_is_judged_without_a_caller_in_a_file_that_ends_in_a_def(program):
    (finding,) = DATA.findings(program)
    assert finding.rule.code == "AB009"
    assert not finding.assumes
