"""Callbacks, loaded modules and second scripts that depend on what a fix changes."""

import textwrap

import pytest

from tests.harness import checked
from tests.settings import HEADS, MODEL

FORCE = "import torch\n\ndef force(e, x):\n    return -torch.autograd.grad(e.sum(), x)[0]\n"
FORCES = f"""{MODEL.set_up}from util import force
for x, y in batches:
    x.requires_grad_()
    e = model(x)
    f = force(e, x)
    opt.zero_grad()
"""
CALLED_WITH_A_CLIPPER = MODEL.unseen(
    "train(model, opt, batches, lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.01))\n"
)


def test_losses_are_not_summed_past_a_callers_callback():
    CALLED_WITH_A_CLIPPER.repairs(
        """
          import torch
          def train(model, opt, batches, after_main):
              for x, y in batches:
                  opt.zero_grad()
                  h = torch.tanh(model(x))
                  first, second = (h - y).pow(2).mean(), h.abs().mean()
        -         first.backward()  # AB004
        +         first.backward(retain_graph=True)
                  after_main()
                  second.backward()
                  opt.step()
        """,
        meant={"h.abs()": "torch.tanh(model(x)).abs()"},
        safe=True,
    )


def test_losses_are_not_summed_once_unread_code_has_had_the_weights():
    HEADS.repairs(
        """
          from vendor import clamp
          clamp(trunk)
          for x, y in batches:
              features = trunk(x)
              first, second = mse_loss(left(features), y), mse_loss(right(features), -y)
              opt.zero_grad()
        -     first.backward()  # AB004
        +     first.backward(retain_graph=True)
              second.backward()
              opt.step()
          # file: vendor.py
          def clamp(layer):
              layer.weight.register_hook(lambda g: g.clamp(-0.01, 0.01))
        """,
        meant={"right(features)": "right(trunk(x))"},
        safe=True,
    )


def test_a_segment_that_stores_a_tensor_is_not_safely_given_a_graph():
    HEADS.repairs(
        """
          from torch.utils.checkpoint import checkpoint
          def block(t, c):
              left.last = left(t + c)
              return left.last
          for x, y in batches:
              context, h = trunk(x).tanh(), x.clone().requires_grad_()
        -     h = checkpoint(lambda t: block(t, context), h, use_reentrant=True)  # AB004
        +     h = checkpoint(lambda t: block(t, context), h, use_reentrant=False)
              opt.zero_grad()
              mse_loss(h + context, y).backward()
              opt.step()
        """,
        meant={"lambda t: block(t, context), h,": "block, h, context,"},
        safe=False,
    )


@pytest.mark.parametrize(
    ("use", "safe"),
    [
        ("print(f.norm().item())", True),
        ("print(f.numpy())", False),
        ("mse_loss(model(x.detach() + f), y).backward()\n    opt.step()", False),
    ],
)
def test_a_derivative_gains_a_graph_only_if_a_second_script_accepts_one(use, safe):
    training = f"{FORCES}    (mse_loss(e, y) + f.pow(2).mean()).backward()\n    opt.step()\n"
    files = {"train.py": training, "util.py": FORCE, "second.py": f"{FORCES}    {use}\n"}
    with checked(files) as repairs:
        assert [each.fixes[0].safe for each in repairs.findings] == [safe]


@pytest.mark.parametrize("has_a_function", [False, True])
def test_a_flag_may_be_needed_by_a_script_that_loads_its_module_by_a_setting(has_a_function):
    loop = "for x, y in batches:\n    loss = mse_loss(model(x), y)\n    back(loss)\n"
    files = {
        "util.py": "import torch\n\ndef back(loss):\n    loss.backward(retain_graph=True)\n",
        "train.py": f"{MODEL.set_up}from util import back\n{loop}",
        "second.py": f"{MODEL.set_up}import importlib, sys\n"
        f"back = importlib.import_module(sys.argv[1]).back\n{loop}    back(loss.sqrt())\n",
    }
    if has_a_function:  # It is analysed first, and must not answer for the script.
        files["api.py"] = "def main():\n" + textwrap.indent(files["train.py"], "    ")
    with checked(files) as repairs:
        assert [each.fixes[0].safe for each in repairs.findings] == [False]
