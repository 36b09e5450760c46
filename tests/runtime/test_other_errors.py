"""A real traceback of each error is known by its message, and selects its finding."""

import pytest

from autofix_backward.cli.inputs import Inputs
from autofix_backward.runtime.logs import errors
from autofix_backward.runtime.watcher.sitecustomize.errors import is_explained
from tests.running import run
from tests.settings import MODEL

OVERWRITE = "h = model(batches[0][0]).exp()\nh += 1\nh.sum().backward()\n"
LEAF = "model[0].bias.zero_()\n"
PART = "top, _ = model(batches[0][0]).chunk(2)\ntop += 1\nprint(top)\n"
SCALER = """
scaler = torch.amp.GradScaler("cpu")
scaler.scale(model(batches[0][0]).sum()).backward()
scaler.unscale_(opt)
scaler.unscale_(opt)
"""


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (OVERWRITE, "updated"),
        (LEAF, "unwritable"),
        (PART, "unwritable"),
        ("torch.ones(()).backward()", "no_graph"),
        ("torch.optim.SGD([model[0].bias * 2], lr=1)", "optimized_non_leaf"),
        ("model(batches[0][0]).requires_grad = False", "flagged_non_leaf"),
        (SCALER, "unscaled_twice"),
    ],
)
def test_the_message_is_known(program, kind):
    traceback = run(MODEL.set_up + program).traceback
    assert [each.kind for each in errors(traceback)] == [kind]
    assert is_explained(RuntimeError(traceback.splitlines()[-1]))  # By the watcher too.


@pytest.mark.parametrize(
    ("program", "code"),
    [
        (OVERWRITE + LEAF + PART, "AB101"),
        (LEAF + PART + OVERWRITE, "AB102"),
        (PART + OVERWRITE + LEAF, "AB103"),
    ],
)
def test_only_the_mistake_that_raised_is_shown(tmp_path, program, code):
    (tmp_path / "train.py").write_text(MODEL.set_up + program)
    (tmp_path / "crash.log").write_text(run(tmp_path).traceback)
    result = Inputs([tmp_path], traceback=tmp_path / "crash.log").analyse().result
    assert [each.rule.code for each in result.findings] == [code]
