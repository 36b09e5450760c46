import pytest

from tests.rules.cut.test_cut_loss import STEP
from tests.settings import MODEL


@pytest.mark.parametrize(
    ("dead", "alive"),
    [
        ("out.abs().mean().item()", "out.abs().mean()"),
        ("mse_loss(out.detach(), x)", "mse_loss(out, x)"),
        (
            "sum(p.data.norm() for p in model.parameters())",
            "sum(p.norm() for p in model.parameters())",
        ),
        (
            "torch.tensor([p.norm() for p in model.parameters()], requires_grad=True).sum()",
            "torch.stack([p.norm() for p in model.parameters()]).sum()",
        ),
    ],
)
def test_the_term_gets_its_graph(dead, alive):
    MODEL.repairs(
        f"""
          for x, y in batches:
              out = model(x)
        -     loss = mse_loss(out, y) + 0.1 * {dead}  # AB303
        +     loss = mse_loss(out, y) + 0.1 * {alive}{STEP}""",
        safe=False,
        meant={dead: f"1 * {alive}"},
        raises=None,
    )


def test_a_term_that_is_logged_too_is_still_logged_as_a_number():
    MODEL.repairs(
        f"""
          log = []
          for x, y in batches:
              out = model(x)
        -     size = out.abs().mean().item()  # AB303
        -     log.append(size)
        +     size = out.abs().mean()
        +     log.append(size.item())
              loss = mse_loss(out, y)
              loss += size{STEP}
          print(log)
        """,
        safe=False,
        meant={"loss += size": "loss += out.abs().mean()"},
        raises=None,
    )


def test_a_penalty_that_is_summed_without_gradients():
    MODEL.repairs(
        f"""
          for x, y in batches:
              loss = mse_loss(model(x), y)
              penalty = 0
        -     with torch.no_grad():  # AB303
        -         for p in model.parameters():
        -             penalty = penalty + p.abs().sum()
        +     for p in model.parameters():
        +         penalty = penalty + p.abs().sum()
              loss = loss + 0.1 * penalty{STEP}""",
        safe=False,
        meant={"no_grad": "enable_grad"},
        raises=None,
    )


def test_each_weight_added_in_turn():
    MODEL.repairs(
        f"""
          for x, y in batches:
              loss = mse_loss(model(x), y)
              for p in model.parameters():
        -         loss += 0.1 * p.data.square().sum()  # AB303
        +         loss += 0.1 * p.square().sum(){STEP}""",
        safe=False,
        meant={"p.data": "(1 * p)"},
        raises=None,
    )


@pytest.mark.parametrize(
    "loss",
    [
        "fit / fit.item()",
        "((t := model(y).detach().exp()) * out).sum() - (t * t.log()).sum()",
        "fit - fit.detach() + out.abs().mean().detach() * fit",
        "fit - fit.detach() + out.abs().mean().detach()",
        "(out + (out.round() - out).detach()).square().mean()",
        "(out - out.detach().mean()).square().mean()",
        "(out - out.detach().mean()).mean()",
        "fit + mse_loss(x, y).item()",
        "fit + (out.abs().mean() if step > 1 else out.abs().mean().detach())",
    ],
)
def test_scales_baselines_and_surrogates_are_quiet(loss):
    MODEL.accepts(
        f"""
          for step, (x, y) in enumerate(batches):
              out = model(x)
              fit = mse_loss(out, y)
              loss = {loss}{STEP}"""
    )


def test_a_loss_that_goes_through_a_scaler():
    MODEL.repairs(
        """
          scaler = torch.amp.GradScaler("cpu", enabled=False)
          for x, y in batches:
        -     loss = mse_loss(model(x), y) + model(y).abs().mean().item()  # AB303
        +     loss = mse_loss(model(x), y) + model(y).abs().mean()
              opt.zero_grad()
              scaler.scale(loss).backward()
              scaler.step(opt)
              scaler.update()
        """,
        safe=False,
        meant={".item()": " * 1"},
        raises=None,
    )


ANCHORED = MODEL.plus(
    """
    start = {name: p.detach().clone() for name, p in model.named_parameters()}
    """
)


@pytest.mark.parametrize("cut", ["p.data", "p.detach()"])
def test_a_snapshot_of_the_weights_is_cut_on_purpose(cut):
    ANCHORED.repairs(
        f"""
          for x, y in batches:
              loss = mse_loss(model(x), y)
              for name, p in model.named_parameters():
        -         loss = loss + ({cut} - start[name]).square().sum()  # AB303
        +         loss = loss + (p - start[name]).square().sum(){STEP}""",
        safe=False,
        meant={f"({cut} - start[name])": "(start[name] - p)"},
        raises=None,
    )


def test_a_state_dict_holds_detached_weights():
    ANCHORED.advises(
        f"""
          for x, y in batches:
              loss = mse_loss(model(x), y)
              for name, p in model.state_dict().items():  # AB303
                  loss = loss + (p - start[name]).square().sum(){STEP}""",
        raises=None,
    )
