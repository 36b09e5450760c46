"""A forward that is run again must read what it read before, and do nothing twice."""

import textwrap

import pytest

from tests.harness import checked
from tests.settings import MODEL

STEPS = MODEL.plus(
    """
    def step(loss):
        opt.zero_grad()
        loss.backward()
        opt.step()

    """
)


def test_an_entry_that_is_replaced_for_another_purpose_is_kept():
    STEPS.repairs(
        """
          for x, y in batches:
              batch = {"image": x}
        +     image = batch["image"]
              out = model(batch["image"])
              step(mse_loss(out, y))
              batch.update(image=x.flip(0))
              print(batch["image"][0].sum().item())
        +     out = model(image)
              step(out.abs().mean())  # AB003
        """,
        meant={"out.abs()": "model(x).abs()"},
        safe=True,
    )


def test_an_argument_that_advances_a_stream_is_evaluated_once():
    STEPS.repairs(
        """
          class Stream:
              cursor = 0

              def window(self):
                  self.cursor += 1
                  return batches[self.cursor - 1][0]

          sensors = Stream()
          for _, y in batches:
        -     out = model(sensors.window())
        +     window = sensors.window()
        +     out = model(window)
              step(mse_loss(out, y))
        +     out = model(window)
              step(out.abs().mean())  # AB003
        """,
        meant={"for _, y": "for x, y", "out.abs()": "model(x).abs()"},
        safe=True,
    )


def test_a_forward_that_advances_its_state_starts_from_the_same_state_again():
    STEPS.repairs(
        """
          class Smoothed(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.level = torch.zeros(3)

              def forward(self, x):
                  self.level = 0.5 * self.level + x.mean(0)
                  return model(x - self.level)

          net = Smoothed()
          for x, y in batches:
        +     previous_level = net.level
              out = net(x)
              step(mse_loss(out, y))
        +     net.level = previous_level
        +     out = net(x)
              step(out.abs().mean())  # AB003
        """,
        meant={"out.abs()": "model(x - net.level).abs()"},
        safe=False,
    )


@pytest.mark.parametrize("annotation", ["", ": torch.Tensor"])
def test_a_fresh_result_for_the_same_input_is_used(annotation):
    STEPS.repairs(
        f"""
          for x, y in batches:
              out = model(x)
              step(mse_loss(out, y))
              again{annotation} = model(x)
        -     step(out.abs().mean())  # AB003
        +     step(again.abs().mean())
        """,
        meant={"out.abs()": "model(x).abs()"},
        safe=True,
    )


def test_a_fresh_result_for_other_data_is_no_twin():
    STEPS.repairs(
        """
          held_out = torch.randn(6, 3)
          for x, y in batches:
              out = model(x)
              step(mse_loss(out, y))
              check = model(held_out)
              print(check.sum().item())
        +     out = model(x)
              step(out.abs().mean())  # AB003
        """,
        meant={"out.abs()": "model(x).abs()"},
        safe=False,
    )


def test_each_branch_gets_the_new_result_and_the_log_the_first():
    STEPS.repairs(
        """
          for i, (x, y) in enumerate(batches):
              out = model(x)
              step(mse_loss(out, y))
        +     new_out = model(x)
              if i % 2:
        -         second = out.abs().mean()
        +         second = new_out.abs().mean()
              else:
        -         second = out.square().mean()  # AB003
        +         second = new_out.square().mean()
              step(second)
              print(out.sum().item())
        """,
        meant={"out.abs()": "model(x).abs()", "out.square()": "model(x).square()"},
        safe=True,
    )


def test_the_next_step_gets_its_features_after_the_update():
    STEPS.repairs(
        """
          features = model(batches[0][0])
          for x, y in batches:
        -     upcoming = model(x)  # AB003
              step(mse_loss(features, y))
        +     upcoming = model(x)
              features = upcoming
        """,
        raises="modified by an inplace operation",
        meant={"features = upcoming": "features = model(x)"},
        safe=True,
    )


def test_features_that_this_step_reads_too_are_computed_again_after_the_update():
    STEPS.repairs(
        """
          value = model(batches[0][0])
          for x, y in batches:
              upcoming = model(x)  # AB003
              step(mse_loss(value, y + upcoming.detach()))
        +     upcoming = model(x)
              value = upcoming
        """,
        raises="modified by an inplace operation",
        meant={"value = upcoming": "value = model(x)"},
        safe=True,
    )


def test_a_target_from_other_inputs_is_a_constant_first_and_needs_a_look():
    STEPS.repairs(
        """
          for x, y in batches:
        -     target = 1 + 0.9 * model(y)  # AB003
        +     with torch.no_grad():
        +         target = 1 + 0.9 * model(y)
              for _ in range(3):
                  step(mse_loss(model(x), target))
        """,
        meant={"0.9 * model(y)": "0.9 * model(y).data"},
        second="target = 1 + 0.9 * model(y)",
        safe=False,
    )


def _twice(set_up="", forward="model(x)", between="pass", after="pass", mark=""):
    return (
        f"{textwrap.dedent(set_up)}\n"
        "for i, (x, y) in enumerate(batches):\n"
        f"    out = {forward}\n"
        "    step(mse_loss(out, y))\n"
        f"{textwrap.indent(between, '    ')}\n"
        f"    step(out.abs().mean()){mark}\n"
        f"    {after}\n"
    )


@pytest.mark.parametrize(
    "parts",
    [
        {"set_up": "def halved(x):\n    x /= 2\n    return model(x)", "forward": "halved(x)"},
        {
            "set_up": "mean = torch.zeros(3)\n"
            "def centred(x):\n    mean.add_(x.mean(0))\n    return model(x - mean)",
            "forward": "centred(x)",
        },
        {
            "set_up": "pairs = zip([1, 2], [3, 4])",
            "forward": "sum((model(x) * a for a, _ in pairs), model(x))",
        },
        {
            "set_up": "model.append(nn.Dropout())\ndef validate():\n    model.eval()",
            "between": "validate()",
            "after": "model.train()",
        },
    ],
)
def test_a_forward_that_is_known_to_come_out_differently_gets_advice(parts):
    STEPS.advises(_twice(**parts, mark="  # AB003"))


@pytest.mark.parametrize(
    ("parts", "claim"),
    [
        (
            {"between": "try:\n    int('1')\nexcept ValueError:\n    x = y"},
            "is meant to get `x` as it was before",
        ),
        (
            {"set_up": "import sys", "between": "if sys.argv[1:]:\n    x[0].zero_()"},
            "is meant to get `x` as it was before",
        ),
        (
            {
                "set_up": "heat = 1.0\ndef cooled(x):\n    return model(x) / heat",
                "forward": "cooled(x)",
                "between": "heat = heat * 0.9",
            },
            "may read `heat` as line",
        ),
        (
            {
                "set_up": "def noisy(x):\n    return model(x + torch.randn_like(x))",
                "forward": "noisy(x)",
            },
            "may draw new random numbers",
        ),
        (
            {"set_up": "from elsewhere import inspect", "between": "inspect(x)"},
            "`inspect(x)` does not change `x`",
        ),
        (
            {"set_up": "net = nn.Sequential(nn.ELU(inplace=True), model)", "forward": "net(x)"},
            "may change a value in place",
        ),
        ({"between": "model[1] = nn.ReLU()"}, "may read `model` as line"),
        ({"forward": "model(x); out.register_hook(torch.neg)"}, "does not need `out.register_hook"),
        (
            {
                "set_up": "slot = torch.zeros(6, 3)\ndef read():\n    return slot.normal_()",
                "forward": "model(read())",
                "between": "print(read())",
            },
            "may read `slot` as line",
        ),
        (
            {
                "set_up": "model[0].requires_grad_(False)",
                "between": "model[0].requires_grad_(True)",
                "after": "model[0].requires_grad_(False)",
            },
            "unfreezes",
        ),
        ({"between": "attacked = model(x + 0.1)"}, "and not the unused `attacked`"),
    ],
)
def test_what_is_not_proved_is_left_to_check(parts, claim):
    with checked({"train.py": STEPS.set_up + _twice(**parts)}) as repairs:
        (finding,) = repairs.findings
    assert claim in finding.fixes[0].unsafe_because


def test_a_model_that_cannot_be_read_is_run_again_with_a_doubt():
    MODEL.unseen("train(model, batches, opt)\n").repairs(
        """
          def train(model, loader, optimizer):
              for x, y in loader:
        -         out = model(x)
                  for _ in range(2):
                      optimizer.zero_grad()
        +             out = model(x)
                      (out - y).square().mean().backward()  # AB003
                      optimizer.step()
        """,
        meant={"(out - y)": "(model(x) - y)"},
        safe=False,
    )


def test_a_branch_for_a_layer_that_is_absent_leaves_no_doubt():
    STEPS.repairs(
        """
          class Block(nn.Module):
              def __init__(self, shortcut=None):
                  super().__init__()
                  self.shortcut = shortcut

              def forward(self, x):
                  if self.shortcut:
                      x = self.shortcut(x)
                  return model(x)

          net = Block()
          for x, y in batches:
              out = net(x)
              step(mse_loss(out, y))
        +     out = net(x)
              step(out.abs().mean())  # AB003
        """,
        meant={"out.abs()": "model(x).abs()"},
        safe=True,
    )


def test_a_callee_that_chooses_by_the_old_result_puts_a_repeat_in_doubt():
    program = """
def descend(loss):
    opt.zero_grad()
    loss.backward()
    opt.step()

def boost(losses):
    hard = losses.topk(2).indices
    descend(losses[hard].mean())

for x, y in batches:
    losses = (model(x) - y).square().mean(1)
    descend(losses.mean())
    boost(losses)
"""
    with checked({"train.py": MODEL.set_up + program}) as repairs:
        (finding,) = repairs.findings
        assert "topk" in finding.fixes[0].unsafe_because
