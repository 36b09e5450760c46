"""Where only some passes call backward, a safe fix lets the others hand their graph on."""

import textwrap

import pytest
import torch

from autofix_backward.engine.apply import best_fix
from tests.harness import checked
from tests.settings import CELL, HEADS, MODEL

OPTIONS = """
import json
every, flags = json.loads("[2, [0, 0, 1, 0, 1]]")
"""
LOOP = "for i, (x, y) in enumerate(batches, 1):"
# Its start, what each pass does, the loss, and what the author has left out.
CARRIERS = {
    "sum": ("loss = 0", "loss = loss + mse_loss(cell(x), y)", "loss", "loss = 0"),
    "state": ("h = torch.zeros(6, 3)", "h = cell(x, h)", "mse_loss(h, y)", "h = h.detach()"),
}
UPDATE = """
def update(loss):
    opt.zero_grad()
    loss.backward()
    opt.step()

def update_if(is_due, loss):
    if is_due:
        update(loss)

def update_unless(is_early, loss):
    if is_early:
        return
    update(loss)
"""
GATES = {
    "if": "if {due}:\n    update({loss})",
    "continue": "if not {due}:\n    continue\nupdate({loss})",
    "helper": "update_if({due}, {loss})",
    "return": "update_unless(not {due}, {loss})",
    "and": "{due} and update({loss})",
    "conditional": "update({loss}) if {due} else None",
    "match": "match bool({due}):\n    case True:\n        update({loss})",
    "assert": "try:\n    assert {due}\n    update({loss})\nexcept AssertionError:\n    pass",
    "elif": "if every > 9 and {due}:\n    update({loss})\nelif {due}:\n    update({loss})",
}


def weights(program):
    torch.manual_seed(0)
    exec(program, variables := {})
    return torch.nn.utils.parameters_to_vector(variables["cell"].parameters())


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("due", ["(i % every == 0)", "flags[i]"])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_safe_fix_trains_as_the_program_meant(carrier, due, gate):
    start, step, loss, missing = CARRIERS[carrier]
    body = textwrap.indent(f"{step}\n{GATES[gate].format(due=due, loss=loss)}\n", "    ")
    faulty = f"{CELL.set_up}{OPTIONS}{UPDATE}{start}\n{LOOP}\n{body}"
    meant = weights(f"{faulty}    if {due}:\n        {missing}\n")
    with checked({"train.py": faulty}) as repairs:
        (finding,) = repairs.findings
        fix = best_fix(finding, unsafe=False)
        assert fix or gate not in ("if", "continue")
        if fix:
            project = repairs.project.with_edits(fix.edits)
            assert torch.equal(weights(project.source(finding.span.path).text), meant)


def test_a_gradient_that_only_some_passes_clear_is_not_thrown_away():
    (finding,) = HEADS.plus(OPTIONS).findings(
        f"""
{LOOP}
    opt.zero_grad()
    shared = trunk(x)
    mse_loss(left(shared), y).backward()
    if flags[i]:
        trunk.zero_grad()
    mse_loss(right(shared), x).backward()
    opt.step()
"""
    )
    assert not any(fix.safe and "detach" in fix.title for fix in finding.fixes)


def test_a_backward_is_not_deleted_for_one_that_may_not_run():
    (finding,) = MODEL.plus(OPTIONS).findings(
        f"""
{LOOP}
    opt.zero_grad()
    loss = mse_loss(model(x), y)
    flags[i] and loss.backward()
    loss.backward()
    opt.step()
"""
    )
    assert not any(fix.safe for fix in finding.fixes)


@pytest.mark.parametrize("call", ["{} if x.sum() > 0 else None", "[{} for _ in [0] if flags[i]]"])
def test_a_graph_that_an_expression_differentiates_again_is_still_retained(call):
    found = MODEL.plus(OPTIONS).findings(
        f"""
total = 0
{LOOP}
    total = total + model(x).sum()
    {call.format("total.backward(retain_graph=True)")}
"""
    )
    assert "AB009" not in [each.rule.code for each in found]
