"""AB008: a logged value that keeps every step's graph alive."""

import pytest

from tests.harness import AS_BEFORE, checked
from tests.settings import MODEL

LOGGING = """
  {start}
  for x, y in batches:
      loss = mse_loss(model(x), y)
      opt.zero_grad()
      loss.backward()
      opt.step()
{lines}
  print(float({read}))
"""


@pytest.mark.parametrize(
    ("start", "leak", "repaired", "read"),
    [
        ("total = 0", "total += loss", "total += loss.item()", "total / 4"),
        ("total = 0", "total += loss * len(x)", "total += loss.item() * len(x)", "total"),
        ("total = 0", "total += loss", "total += loss.detach()", "total.sqrt()"),
        ("total = 0", "total += loss.cpu()", "total += loss.cpu().item()", "total"),
        ("seen = []", "seen.append(loss)", "seen.append(loss.item())", "max(seen)"),
        ("seen = []", "seen.append(loss)", "seen.append(loss.detach())", "torch.stack(seen).std()"),
        ("log = {'a': 0}", "log['a'] += loss", "log['a'] += loss.item()", "log['a']"),
        ("log = {}", "log[len(log)] = loss", "log[len(log)] = loss.item()", "log[3]"),
        ("ema = 0", "ema = 0.9 * ema + 0.1 * loss", "ema = 0.9 * ema + 0.1 * loss.item()", "ema"),
    ],
)
def test_a_logged_loss_is_stored_without_its_graph(start, leak, repaired, read):
    lines = f"-     {leak}  # AB008\n+     {repaired}"
    MODEL.repairs(
        LOGGING.format(start=start, lines=lines, read=read), raises=None, meant=AS_BEFORE, safe=True
    )


@pytest.mark.parametrize(
    "line",
    ["total += float(loss)", "total += loss.data", "total += (loss > 1).sum()", "total = loss"],
)
def test_a_log_that_holds_no_old_graph_is_correct(line):
    MODEL.accepts(LOGGING.format(start="total = 0", lines=f"      {line}", read="total"))


def test_an_average_whose_first_value_is_the_loss_is_cut_in_both_places():
    MODEL.repairs(
        """
          smooth = None
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     smooth = loss if smooth is None else 0.9 * smooth + 0.1 * loss  # AB008
        +     smooth = loss.item() if smooth is None else 0.9 * smooth + 0.1 * loss.item()
              print(f"{smooth:.4f}")
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_meter_is_given_a_number_at_the_call():
    MODEL.repairs(
        """
          class Meter:
              def __init__(self):
                  self.sum = 0

              def update(self, value):
                  self.sum += value

          meter = Meter()
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     meter.update(loss)  # AB008
        +     meter.update(loss.item())
          print(float(meter.sum))
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_helper_that_returns_a_number_leaks_nothing():
    MODEL.accepts(
        """
        def step(x, y):
            loss = mse_loss(model(x), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
            return loss.item()

        total = 0
        for x, y in batches:
            loss = step(x, y)
            total += loss
        """
    )


def test_an_evaluation_with_gradients_on_leaks():
    MODEL.repairs(
        """
          for x, y in batches:
              opt.zero_grad()
              mse_loss(model(x), y).backward()
              opt.step()
          error = 0
          for x, y in batches:
        -     error += mse_loss(model(x), y)  # AB008
        +     error += mse_loss(model(x), y).item()
          print(float(error))
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_an_evaluation_without_gradients_is_correct():
    MODEL.accepts(
        """
        for x, y in batches:
            opt.zero_grad()
            mse_loss(model(x), y).backward()
            opt.step()
        error = 0
        with torch.no_grad():
            for x, y in batches:
                error += mse_loss(model(x), y)
        print(float(error))
        """
    )


def test_a_statistic_is_cut_and_the_loss_is_not():
    MODEL.repairs(
        """
          centre = torch.zeros(3)
          for x, y in batches:
              out = model(x)
        -     centre = 0.9 * centre + 0.1 * out.mean(0)  # AB008
        +     centre = 0.9 * centre + 0.1 * out.detach().mean(0)
              opt.zero_grad()
              mse_loss(out, y).backward()
              opt.step()
          print(centre.tolist())
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_loss_of_several_elements_is_not_made_a_number():
    MODEL.repairs(
        """
          totals = 0
          for x, y in batches:
              errors = mse_loss(model(x), y, reduction="none")
              opt.zero_grad()
              errors.mean().backward()
              opt.step()
        -     totals += errors.sum(0)  # AB008
        +     totals += errors.detach().sum(0)
          print(totals.tolist())
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_total_that_a_later_backward_needs_is_no_leak():
    MODEL.accepts(
        """
        total = 0
        for x, y in batches:
            out = model(x)
            mse_loss(out, y).backward(retain_graph=True)
            total += out.abs().mean()
        total.backward()
        opt.step()
        """
    )


def test_entries_that_are_read_with_item_stay_tensors():
    MODEL.repairs(
        """
          seen = []
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     seen.append(loss)  # AB008
        +     seen.append(loss.detach())
          print([v.item() for v in seen])
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_total_that_one_branch_reads_with_item_stays_a_tensor():
    MODEL.repairs(
        """
          total = 0
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     total += loss  # AB008
        +     total += loss.detach()
          if len(batches) > 3:
              print(total.item())
          else:
              print(float(total))
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_total_that_is_given_to_torch_stays_a_tensor():
    MODEL.repairs(
        """
          total = 0
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     total += loss  # AB008
        +     total += loss.detach()
          print(float(torch.exp(total / 4)))
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_sum_of_derivatives_with_a_graph_is_a_part_of_the_forward():
    MODEL.accepts(
        """
        import operator

        def divergence(x):
            out, total = model(x.requires_grad_()), 0.0
            for i in range(x.shape[1]):
                total += torch.autograd.grad(out[:, i].sum(), x, create_graph=True)[0][:, i]
            return total

        for x, y in batches:
            opt.zero_grad()
            operator.pos(divergence(x)).mean().add(mse_loss(model(x), y)).backward()
            opt.step()
        """
    )


def test_a_sum_over_the_rows_of_one_forward_does_not_grow():
    MODEL.accepts(
        """
        for x, y in batches:
            opt.zero_grad()
            mse_loss(model(x), y).backward()
            opt.step()
        out, total = model(x), torch.zeros(1)
        for row in range(6):
            total += mse_loss(out[row], y[row])
        print(total.item())
        """
    )


def test_a_pool_that_is_filled_up_to_a_size_does_not_grow():
    MODEL.accepts(
        """
        pool = []
        for x, y in batches * 5:
            out = model(x)
            opt.zero_grad()
            mse_loss(out, y).backward()
            opt.step()
            if len(pool) < 10:
                pool.append(out)
        """
    )


def test_a_total_that_a_helper_extends_and_returns_is_one_leak():
    MODEL.repairs(
        """
          def epoch(total):
              for x, y in batches:
                  loss = mse_loss(model(x), y)
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
        -         total += loss  # AB008
        +         total += loss.detach()
              return total

          logged = 0
          for _ in range(6):
              logged = epoch(logged)
          print(logged.item())
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_total_stays_a_tensor_if_its_count_may_be_zero():
    MODEL.repairs(
        """
          total, count = 0, 0
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     total += loss  # AB008
        +     total += loss.detach()
              count += int((y > 100).sum())
          print(str(float(total / count)) == "inf")
        """,
        meant=AS_BEFORE,
        raises=None,
        safe=True,
    )


def test_the_fix_leaves_a_flag_that_another_caller_relies_on():
    text = (
        MODEL.set_up
        + """
def warm():
    for x, _ in batches:
        opt.zero_grad()
        y = model(x)
        y.sum().backward(retain_graph=True)
        opt.step()
    return y
def train():
    warm()
    kept = []
    for x, _ in batches:
        opt.zero_grad()
        y = model(x)
        y.sum().backward()
        opt.step()
        kept.append(y)
    return torch.cat(kept)
def probe():
    warm().mean().backward()
"""
    )
    with checked({"train.py": text}) as repairs:
        (leak,) = (each for each in repairs.findings if each.rule.code == "AB008")
    assert leak.fixes[0].title == "store a detached tensor in `kept`"


def test_a_total_that_only_its_caller_prints():
    MODEL.repairs(
        """
          def validate():
              total = 0
              for x, y in batches:
        -         total += (model(x) - y).abs().mean()  # AB008
        +         total += (model(x) - y).abs().mean().item()
              return total / len(batches)

          for x, y in batches:
              opt.zero_grad()
              mse_loss(model(x), y).backward()
              opt.step()
              print(f"{validate():.4f}")
        """,
        safe=True,
        meant=AS_BEFORE,
        raises=None,
    )
