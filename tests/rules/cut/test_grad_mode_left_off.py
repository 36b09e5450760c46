import pytest

from tests.rules.cut.test_cut_loss import NO_GRAPH, STEP
from tests.settings import MODEL


def test_the_switch_ends_with_its_function():
    MODEL.repairs(
        f"""
          def validate(x, y):
        -     torch.set_grad_enabled(False)  # AB304
        -     return mse_loss(model(x), y).numpy()
        +     with torch.no_grad():
        +         return mse_loss(model(x), y).numpy()
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}
              print(validate(x, y))
        """,
        safe=True,
        meant={"torch.set_grad_enabled(False)": "pass", ".numpy()": ".detach().numpy()"},
        raises=NO_GRAPH,
    )


def test_a_switch_in_the_loop_is_undone_before_the_next_step():
    MODEL.repairs(
        f"""
          for x, y in batches:
        +     torch.set_grad_enabled(True)
              loss = mse_loss(model(x), y){STEP}
              torch.set_grad_enabled(False)  # AB304
              print(model(x).numpy())
        """,
        safe=True,
        meant={"torch.set_grad_enabled(False)": "pass", ".numpy()": ".detach().numpy()"},
        raises=NO_GRAPH,
    )


def test_a_switch_that_is_undone_is_quiet():
    MODEL.accepts(
        f"""
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}
              before = torch.is_grad_enabled()
              torch.set_grad_enabled(False)
              print(model(x).numpy())
              torch.set_grad_enabled(before)
        """
    )


@pytest.mark.parametrize(
    ("switch", "code"),
    [("torch.set_grad_enabled({})", "AB304"), ("model.requires_grad_({})", "AB305")],
)
@pytest.mark.parametrize("test", ["i % 2 == 1", "(i + 1) % 3 == 0", "i > 0 and i % 2 == 0"])
def test_a_switch_within_an_epoch_is_undone_for_the_next_batch(switch, code, test):
    off = f"{switch.format(False)}; print(model(x).sum().item())"
    MODEL.repairs(
        f"""
          for epoch in range(2):
              for i, (x, y) in enumerate(torch.utils.data.DataLoader(batches, batch_size=None)):
        +         {switch.format(True)}
                  loss = mse_loss(model(x), y)
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
                  if {test}:
                      {off}  # {code}
        """,
        safe=True,
        meant={switch.format(False): "pass"},
        raises=NO_GRAPH,
    )


def test_a_scheduler_does_not_turn_them_on_again():
    MODEL.repairs(
        f"""
          def validate(x, y):
        -     torch.set_grad_enabled(False)  # AB304
        -     return mse_loss(model(x), y).item()
        +     with torch.no_grad():
        +         return mse_loss(model(x), y).item()

          schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=0)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}
              schedule.step(validate(x, y))
        """,
        safe=True,
        meant={"torch.set_grad_enabled(False)": "pass"},
        raises=NO_GRAPH,
    )
