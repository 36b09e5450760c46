import pytest

from tests.rules.cut.test_cut_loss import NO_GRAPH, STEP
from tests.settings import DATA, GAN, MODEL

NET = DATA.plus(
    """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(3, 3), nn.Linear(3, 3)

        def forward(self, x):
            return self.head(self.body(x))

    model = Net()
    """
)


def test_what_the_optimizer_holds_is_unfrozen():
    NET.repairs(
        f"""
          for p in model.parameters():
              p.requires_grad = False  # AB305
          opt = torch.optim.SGD(model.head.parameters(), lr=0.1)
        + model.head.requires_grad_(True)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}""",
        safe=True,
        meant={"opt = ": "model.head.requires_grad_()\nopt = "},
        raises=NO_GRAPH,
    )


def test_a_flag_that_is_assigned_to_a_module_does_nothing():
    NET.repairs(
        f"""
          model.requires_grad_(False)  # AB305
        - model.head.requires_grad = True
        + model.head.requires_grad_(True)
          opt = torch.optim.SGD(model.parameters(), lr=0.1)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}""",
        safe=True,
        meant={"model.requires_grad_": "model.body.requires_grad_"},
        raises=NO_GRAPH,
    )


def test_a_new_head_that_is_frozen_with_the_rest():
    NET.repairs(
        f"""
          model.head = nn.Linear(3, 3)
          for p in model.parameters():
              p.requires_grad = False  # AB305
          opt = torch.optim.SGD(model.parameters(), lr=0.1)
        + model.head.requires_grad_(True)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}""",
        safe=True,
        meant={"opt = ": "model.head.requires_grad_()\nopt = "},
        raises=NO_GRAPH,
    )


def test_a_discriminator_that_stays_frozen():
    GAN.repairs(
        """
          for x, y in batches:
              disc_opt.zero_grad()
        +     disc.requires_grad_(True)
              (disc(gen(x).detach()) - disc(y)).mean().backward()
              disc_opt.step()
              disc.requires_grad_(False)  # AB305
              gen_opt.zero_grad()
              (-disc(gen(x))).mean().backward()
              gen_opt.step()
        """,
        safe=True,
        meant={"gen_opt.step()": "gen_opt.step(); disc.requires_grad_(True)"},
        raises=NO_GRAPH,
    )


def test_a_tensor_that_never_asks_for_a_gradient():
    DATA.repairs(
        f"""
        - w = torch.randn(3, 3)  # AB305
        + w = torch.randn(3, 3).requires_grad_()
          opt = torch.optim.SGD([w], lr=0.1)
          for x, y in batches:
              loss = mse_loss(x @ w, y){STEP}""",
        safe=True,
        meant={"torch.randn(3, 3)": "nn.Parameter(torch.randn(3, 3))"},
        raises=NO_GRAPH,
    )


def test_weights_that_are_picked_by_name_are_quiet():
    MODEL.accepts(
        f"""
          import os
          for name, p in model.named_parameters():
              p.requires_grad = name.startswith(os.environ.get("LEARNING", "2"))
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}"""
    )


@pytest.mark.parametrize("held", ["model", "model.body"])
def test_a_layer_that_an_adapter_wraps_stays_frozen(held):
    NET.repairs(
        f"""
          class Adapter(nn.Module):
              def __init__(self, base):
                  super().__init__()
                  self.base, self.shift = base, nn.Parameter(torch.zeros(3))

              def forward(self, x):
                  return self.base(x) + self.shift

          model.body = Adapter(model.body)
          model.requires_grad_(False)  # AB305
          opt = torch.optim.SGD({held}.parameters(), lr=0.1)
        + model.body.shift.requires_grad_(True)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}""",
        safe=False,
        meant={"opt = ": "model.body.shift.requires_grad = True\nopt = "},
        raises=NO_GRAPH,
    )
