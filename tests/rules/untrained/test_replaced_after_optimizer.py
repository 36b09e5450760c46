import pytest

from tests.rules.cut.test_cut_loss import STEP
from tests.settings import DATA, MODEL

MAKE = "opt = torch.optim.SGD(model.parameters(), lr=0.1)"


@pytest.mark.parametrize(
    "change",
    [
        "model[1] = nn.Linear(3, 3)",
        "model.append(nn.Linear(3, 3))",
        "model[0].weight = nn.Parameter(torch.eye(3))",
        "model = nn.Linear(3, 3)",
    ],
)
def test_the_optimizer_and_its_scheduler_are_built_later(change):
    DATA.repairs(
        f"""
          model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        - {MAKE}
        - schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
          {change}  # AB403
        + {MAKE}
        + schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}
              schedule.step()
        """,
        safe=False,
        meant={f"{change}\n": "", MAKE: f"{change}; {MAKE}"},
        raises=None,
    )


def test_each_fold_gets_its_own_optimizer():
    DATA.repairs(
        f"""
          model = nn.Linear(3, 3)
        - {MAKE}
          for fold in range(2):
              model = nn.Linear(3, 3)  # AB403
        +     {MAKE}
              for x, y in batches:
                  opt.zero_grad()
                  mse_loss(model(x), y).backward()
                  opt.step()
              print(model.weight.sum().item())
        """,
        safe=False,
        meant={"    for x": f"    {MAKE}\n    for x"},
        raises=None,
    )


def test_a_value_that_is_rebound_in_each_step_is_copied():
    DATA.repairs(
        f"""
          w = torch.randn(3, requires_grad=True)
          opt = torch.optim.SGD([w], lr=0.1)
          for x, y in batches:
              loss = mse_loss(x * w, y){STEP}
        -     w = w.clamp(-0.5, 0.5).detach().requires_grad_()  # AB403
        +     with torch.no_grad():
        +         w.copy_(w.clamp(-0.5, 0.5))
              print(loss.item())
        """,
        safe=False,
        meant={"w = w.clamp(-0.5, 0.5).detach().requires_grad_()": "w.data.clamp_(-0.5, 0.5)"},
        raises=None,
    )


@pytest.mark.parametrize(
    "then",
    [
        "opt.add_param_group({'params': model[2].parameters()})",
        MAKE,
        "model[2].requires_grad_(False)",
    ],
)
def test_a_head_that_is_looked_after_is_quiet(then):
    MODEL.accepts(
        f"""
          model[2] = nn.Linear(5, 3)
          {then}
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}"""
    )


def test_an_optimizer_that_is_built_elsewhere_gets_another_group():
    DATA.repairs(
        f"""
          def build():
              model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
              return model, torch.optim.SGD(model.parameters(), lr=0.1)
          model, opt = build()
          model[1] = nn.Linear(3, 3)  # AB403
        + opt.add_param_group({{"params": model[1].parameters()}})
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}""",
        safe=False,
        meant={"for x": f"{MAKE}\nfor x"},
        raises=None,
    )


def test_the_same_model_under_a_wrapper_brings_no_weights():
    DATA.accepts(
        """
        class Losses(nn.Module):
            def __init__(self):
                super().__init__()
                self.actor, self.critic = nn.Linear(3, 3), nn.Linear(3, 3)

            def forward(self, x):
                return self.critic(x).sum(), self.actor(x).sum()

        def after_warm_up(model):
            def call(x):
                nonlocal model
                model = torch.compile(model, disable=True)
                return model(x)
            return call

        losses = Losses()
        opt = torch.optim.SGD(losses.actor.parameters(), lr=0.1)
        step = after_warm_up(losses)
        for x, y in batches:
            opt.zero_grad()
            for loss in step(x):
                loss.backward()
            opt.step()
        """
    )


def test_a_new_layer_that_is_only_initialised_is_not_trained():
    (finding,) = MODEL.findings(
        """
for task, (x, y) in enumerate(batches):
    if task == 1:
        old, model[2] = model[2], nn.Linear(5, 3)
        model[2].weight.data.copy_(old.weight.data)
        model[2].bias.data.copy_(old.bias.data)
    opt.zero_grad()
    mse_loss(model(x), y).backward()
    opt.step()
"""
    )
    assert finding.rule.code == "AB403"
