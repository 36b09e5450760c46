"""A first look skips calls and paths. It must suspect every program that a full run does."""

import pytest

from autofix_backward.interpreter.starts.entry_points import MAIN
from autofix_backward.rules.dispatch import diagnoses
from benchmarks.programs import generate
from tests.interpreter.running import explorer, program

LAYERS = "\n".join(["        y = a(y).relu()"] * 8)
LOOP = """
for i in range(100):
    a_opt.zero_grad()
    (net(x) + net(x)).sum().backward()
    a_opt.step()
"""


def first_look(text):
    return explorer(text).paths(MAIN, summarises=True)


def codes(runs):
    return {each.rule.code for each in diagnoses(runs, False)}


def trained(runs):
    lifetimes = runs[0].lifetimes
    return [{leaf.name for leaf in lifetimes.leaves_of(each)} for each in lifetimes.backwards]


def module(before="pass", after="pass"):
    return program(f"""
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.h, self.seen, self.calls = x, [], 0

    def forward(self, y):
        {before}
{LAYERS}
        {after}
        return y

net = Net()
""")


def test_a_call_that_changes_nothing_is_run_once():
    (quick,), (full,) = first_look(module() + LOOP), explorer(module() + LOOP).paths(MAIN)
    assert len(quick.trace.executions) < len(full.trace.executions)
    assert quick.trace.cost == full.trace.cost
    assert len(quick.lifetimes.backwards) == len(full.lifetimes.backwards)
    assert not codes([quick])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = y + self.h", "self.h = y"),
        ("y = y + sum(self.seen)", "self.seen.append(y)"),
        ("global last; y = y + last", "last = y"),
        ("y = y + table['h']", "table['h'] = y"),
        ("y = y + hoisted", "pass"),
        ("self.calls += 1", "y = y + hoisted if self.calls > 1 else y"),
        ("pass", "y += 1"),
    ],
)
def test_a_mistake_inside_a_repeated_call(before, after):
    text = module(before, after) + "last, table, hoisted = x, {'h': x}, a(x)" + LOOP
    assert codes(first_look(text)) >= codes(explorer(text).paths(MAIN)) != set()


@pytest.mark.parametrize("change", ["net.h = a(x)", "net.seen.append(a(x))"])
def test_state_that_changes_between_two_calls(change):
    text = module("y = y + self.h + sum(self.seen)") + LOOP + f"    if i == 0: {change}\n"
    assert codes(first_look(text)) >= codes(explorer(text).paths(MAIN)) != set()


def test_a_helper_that_switches_unread_weights_is_never_skipped():
    text = program("""
        from vendor import build

        def switch(nets, flag):
            if not isinstance(nets, list):
                nets = [nets]
            for net in nets:
                for weight in net.parameters():
                    weight.requires_grad = flag

        class Trainer:
            def __init__(self):
                self.critic = build(input())

            def step(self):
                switch([self.critic] * 3, True)
                self.critic(x).sum().backward()
                switch([self.critic] * 3, False)
                self.critic(a(x)).sum().backward()

        trainer = Trainer()
        for i in range(4):
            trainer.step()
        """)
    assert trained(first_look(text)) == trained(explorer(text).paths(MAIN))


@pytest.mark.parametrize("seed", range(100, 200))
def test_generated_programs(seed):
    text = generate(seed).code
    assert bool(codes(first_look(text))) >= bool(codes(explorer(text).paths(MAIN)))


@pytest.mark.parametrize(
    ("other_side", "paths"), [("name = find(name)", 1), ("a.requires_grad_(False)", 2)]
)
def test_a_branch_far_from_any_graph_gets_no_path(other_side, paths):
    text = program(f"""
        def find(name):
            return "far"

        def title(name):
            if name.is_local:
                name = "near"
            else:
                {other_side}
            return {{"title": name}}

        title(input())
        a(x).sum().backward()
        """)
    assert (len(first_look(text)), len(explorer(text).paths(MAIN))) == (paths, 2)
