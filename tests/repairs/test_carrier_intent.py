"""A cut or a restart is safe only for a kind of value that is understood."""

import pytest

from tests.harness import checked
from tests.settings import CELL, MODEL

SHUFFLED = "torch.utils.data.DataLoader(batches, batch_size=None, shuffle=True)"


@pytest.mark.parametrize(("given", "safe"), [("x[t].expand(6, 3)", True), ("x", False)])
def test_shuffling_proves_a_reset_for_a_sequence_and_not_for_a_solver(given, safe):
    CELL.repairs(
        f"""
          h = torch.zeros(6, 3)
          for x, y in {SHUFFLED}:
        +     h = torch.zeros(6, 3)
              for t in range(3):
                  h = cell({given}, h)  # AB002
              opt.zero_grad()
              mse_loss(h, y).backward()
              opt.step()
        """,
        meant={"    for t in": "    h = None\n    for t in"},
        second="h = h.detach()",
        safe=safe,
    )


@pytest.mark.parametrize("start", ["torch.ones(6, 3)", "batches[0][0]"])
def test_an_input_that_its_result_overwrites_is_not_known_to_be_a_state(start):
    MODEL.repairs(
        f"""
          x = {start}
          for epoch in range(4):
              x = model(x)  # AB002
              opt.zero_grad()
              mse_loss(x, batches[0][1]).backward()
              opt.step()
        +     x = x.detach()
        """,
        meant={"model(x)": "model(x.data)"},
        second=f"x = {start}",
        safe=False,
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("w = w.clamp(0, 1)", "pass"),
        ("w = w.tanh() * x.std()", "pass"),
        ("pass", "w = w / w.norm()"),
    ],
)
def test_a_trained_tensor_that_is_rebound_is_not_detached(before, after):
    program = MODEL.plus(
        f"""
        w = torch.ones(3, requires_grad=True)
        opt.add_param_group({{"params": [w]}})
        for x, y in batches:
            {before}
            opt.zero_grad()
            mse_loss(model(x) * w, y).backward()
            opt.step()
            {after}
        """
    )
    with checked({"train.py": program.set_up}) as repairs:
        (finding,) = repairs.findings
    assert not finding.fixes
    assert finding.advice.startswith("let `w` stay the tensor that the optimizer trains")


@pytest.mark.parametrize(
    ("start", "read", "safe"),
    [
        ("0", "print(spent.item())", True),
        ("9.0", "pass", False),
        ("0", "if spent > 99: break", False),
    ],
)
def test_a_balance_is_not_known_to_start_afresh(start, read, safe):
    MODEL.repairs(
        f"""
          spent = {start}
          for x, y in batches:
        +     spent = {start}
              spent = spent + mse_loss(model(x), y)  # AB001
              opt.zero_grad()
              spent.backward()
              opt.step()
              {read}
        """,
        meant={"spent + ": f"{start} + "},
        safe=safe,
    )


def test_a_sum_over_the_same_data_may_be_read_for_its_last_term():
    MODEL.repairs(
        """
          x, y = batches[0]
          loss = 0
          for epoch in range(4):
        -     loss += mse_loss(model(x), y)  # AB001
        +     step_loss = mse_loss(model(x), y)
        +     loss += step_loss.item()
              opt.zero_grad()
        -     loss.backward()
        +     step_loss.backward()
              opt.step()
          print(float(loss))
        """,
        meant={"loss += ": "loss = torch.as_tensor(loss).data + "},
        second="loss = 0",
        safe=False,
    )


@pytest.mark.parametrize(
    ("loss", "safe"), [("sum(kept)", True), ("torch.stack(kept).logsumexp(0)", False)]
)
def test_a_list_with_one_entry_for_each_update_may_be_a_bank(loss, safe):
    MODEL.repairs(
        f"""
          kept = []
          for x, y in batches:
              kept.append(mse_loss(model(x), y))  # AB001
              opt.zero_grad()
              {loss}.backward()
              opt.step()
        +     kept.clear()
        """,
        meant={"    kept.append": "    kept = []\n    kept.append"},
        safe=safe,
    )


@pytest.mark.parametrize(
    ("start", "update"),
    [
        ("torch.eye(3)", "model(table + noise)"),
        ("torch.eye(3)", "model(table)"),
    ],
)
def test_a_table_that_no_data_advances_is_not_known_to_be_a_state(start, update):
    MODEL.repairs(
        f"""
          table = {start}
          for x, y in batches:
              noise = torch.randn(3, 3)
              table = ({update}).tanh()  # AB002
              opt.zero_grad()
              mse_loss(x @ table, y).backward()
              opt.step()
        +     table = table.detach()
        """,
        meant={"    noise =": "    table = table.data\n    noise ="},
        second=f"table = {start}",
        safe=False,
    )


def test_terms_that_a_loop_folds_together_are_not_known_to_be_a_state():
    MODEL.repairs(
        """
          worst = torch.zeros(())
          for x, y in batches:
              for t in range(3):
                  worst = 0.9 * worst + mse_loss(model(x[t]), y[t])  # AB002
              opt.zero_grad()
              worst.backward()
              opt.step()
        +     worst = worst.detach()
        """,
        meant={"    for t in": "    worst = worst.data\n    for t in"},
        second="worst = torch.zeros(())",
        safe=False,
    )


def test_a_cut_within_one_update_may_keep_losses_from_an_encoder():
    CELL.repairs(
        """
          encoder = nn.Linear(3, 3)
          opt.add_param_group({"params": encoder.parameters()})
          for x, y in batches:
              opt.zero_grad()
              h = encoder(x)
              for t in range(3):
                  h = cell(x * t, h)  # AB002
                  mse_loss(h, y).backward()
        +         h = h.detach()
              opt.step()
        """,
        meant={"cell(x * t, h)": "cell(x * t, h.data if t else h)"},
        second="h = encoder(x)",
        safe=False,
    )


def test_a_list_that_each_step_trains_on_is_not_known_to_be_a_memory():
    MODEL.repairs(
        """
          skips = []
          for x, y in batches:
              skips.append(model(x))  # AB006
              opt.zero_grad()
              mse_loss(model(torch.stack(skips).mean(0)), y).backward()
              opt.step()
        +     skips = [t.detach() for t in skips]
        """,
        meant={"    skips.append": "    skips = [s.data for s in skips]\n    skips.append"},
        safe=False,
    )


def test_a_logged_loss_whose_comparison_is_inverted_stays_a_tensor():
    MODEL.repairs(
        """
          curve = []
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     curve.append(loss)  # AB008
        +     curve.append(loss.detach())
          print(sum(int(~(each > 1)) for each in curve))
        """,
        meant={},
        raises=None,
        safe=True,
    )


def test_a_moving_baseline_is_first_offered_as_a_constant():
    MODEL.repairs(
        """
          baseline = torch.zeros(())
          for x, y in batches:
              scores = model(x)
              reward = -(scores - y).square()
        -     baseline = 0.9 * baseline + 0.1 * reward.mean()  # AB002
        +     baseline = 0.9 * baseline + 0.1 * reward.detach().mean()
              opt.zero_grad()
              (scores.log_softmax(1) * (baseline - reward.detach())).mean().backward()
              opt.step()
        """,
        meant={"reward.mean()": "reward.mean().item()"},
        safe=False,
        second="baseline = 0.9 * baseline.detach() + 0.1 * reward.mean()",
    )
