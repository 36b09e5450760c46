"""Where only some passes call backward, a safe fix lets the others hand their graph on."""

import textwrap

import pytest
import torch

from autofix_backward.engine.apply import best_fix
from tests.harness import checked
from tests.settings import CELL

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
