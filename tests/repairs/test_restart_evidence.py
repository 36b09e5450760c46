"""Starting afresh is safe only if nothing else goes with it, and nothing speaks for going on."""

from dataclasses import replace

import pytest

from tests.harness import AS_BEFORE, checked
from tests.settings import CELL, DATA, MODEL


def test_the_count_that_divides_a_sum_starts_again_with_it():
    MODEL.repairs(
        """
          total, count = 0, 0
          for epoch in range(3):
        +     total = 0
        +     count = 0
              for x, y in batches:
                  total = total + mse_loss(model(x), y)  # AB001
                  count += 1
              opt.zero_grad()
              (total / count).backward()
              opt.step()
        """,
        meant={"    for x, y": "    total = count = 0\n    for x, y"},
        safe=False,
    )


def test_a_count_that_something_else_reads_goes_on():
    MODEL.repairs(
        """
          terms, seen = [], 0
          for epoch in range(3):
              for x, y in batches:
                  terms.append(mse_loss(model(x), y))  # AB001
                  seen += len(x)
              opt.zero_grad()
              (sum(terms) * min(1, seen / 50)).backward()
              opt.step()
        +     terms.clear()
          print(seen)
        """,
        meant={"    for x, y": "    terms = []\n    for x, y"},
        safe=False,
    )


def test_a_list_that_a_helper_reads_for_the_loss_is_emptied_too():
    MODEL.repairs(
        """
          def discounted():
              returns = [0.0]
              for reward in reversed(rewards):
                  returns.insert(0, reward + 0.9 * returns[0])
              return returns

          scores, rewards = [], []
          for episode in range(3):
              for x, y in batches:
                  scores.append(model(x).mean())  # AB001
                  rewards.append(y.mean().item() + episode)
              weights = discounted()
              opt.zero_grad()
              sum(score * weight for score, weight in zip(scores, weights)).backward()
              opt.step()
        +     rewards.clear()
        +     scores.clear()
        """,
        meant={"    for x, y": "    scores, rewards = [], []\n    for x, y"},
        safe=True,
    )


def test_a_value_whose_partial_sums_are_used_is_no_sum_of_losses():
    MODEL.repairs(
        """
          place = 0.0
          for x, y in batches:
              loss = 0
              for t in range(6):
                  place = place + model(x[t])  # AB001
                  loss = loss + mse_loss(place, y[t]) / 50
              opt.zero_grad()
              loss.backward()
              opt.step()
        +     place = place.detach()
        """,
        meant={"loss = 0\n": "loss, place = 0, torch.as_tensor(place).data\n"},
        second="place = 0.0",
        safe=False,
    )


def test_summed_predictions_may_be_votes_or_a_path():
    MODEL.repairs(
        """
          place = 0.0
          for x, y in batches:
        +     place = 0.0
              for t in range(6):
                  place = place + model(x[t])  # AB001
              opt.zero_grad()
              mse_loss(place, y[-1]).backward()
              opt.step()
        """,
        meant={"    for t in": "    place = 0\n    for t in"},
        second="place = place.detach()",
        safe=False,
    )


def test_a_sum_that_each_step_prints_may_be_that_steps_loss():
    MODEL.repairs(
        """
          for attempt in range(2):
              loss = 0
              for epoch in range(3):
        +         step_loss = 0
                  for x, y in batches:
        -             loss = loss + mse_loss(model(x), y)  # AB001
        +             step_loss = step_loss + mse_loss(model(x), y)
                  opt.zero_grad()
        -         loss.backward()
        +         loss += step_loss.detach()
        +         step_loss.backward()
                  opt.step()
                  print(loss.item())
              print(loss.item())
        """,
        meant={
            "for x, y": "old, loss = torch.as_tensor(loss).data, 0\n        for x, y",
            "opt.step()": "opt.step(); loss = old + loss.data",
        },
        second="loss = 0",
        safe=False,
    )


def test_a_learned_start_for_each_sequence_is_not_taken_again_for_each_window():
    CELL.repairs(
        """
          start = torch.zeros(6, 3, requires_grad=True)
          opt.add_param_group({"params": [start]})
          for epoch in range(2):
              h = start
              for x, y in batches:
                  h = cell(x, h)  # AB002
                  opt.zero_grad()
                  mse_loss(h, y).backward()
                  opt.step()
        +         h = h.detach()
        """,
        meant={"opt.step()": "opt.step(); h = h.data"},
        second="h = start",
        safe=False,
    )


def test_a_reset_that_serves_the_evaluation_is_not_known_to_be_forgotten():
    DATA.repairs(
        """
          class Net(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.rnn = nn.GRU(3, 3)
                  self.reset()

              def reset(self):
                  self.h = torch.zeros(1, 3)

              def forward(self, x):
                  out, self.h = self.rnn(x, self.h)  # AB002
                  return out

          net = Net()
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
        +     net.reset()
              mse_loss(net(x), y).backward()
              opt.step()
          net.reset()
          print(net(x).sum().item())
        """,
        meant={"self.rnn(x, self.h)": "self.rnn(x)"},
        second="net.h = net.h.detach()",
        safe=False,
    )


def test_a_trained_tensor_is_not_made_again():
    program = MODEL.plus(
        """
        scale = torch.ones(1, requires_grad=True)
        opt.add_param_group({"params": [scale]})
        for x, y in batches:
            scale = nn.functional.softplus(scale)
            opt.zero_grad()
            mse_loss(model(x) * scale, y).backward()
            opt.step()
        """
    )
    with checked({"train.py": program.set_up}) as repairs:
        (finding,) = repairs.findings
    assert not any(fix.safe or fix.title.startswith("reset") for fix in finding.fixes)


@pytest.mark.parametrize(("key", "cut"), [("row[1].item()", "detach"), ("row[1]", "item")])
def test_a_sort_key_is_a_use_of_what_is_stored(key, cut):
    MODEL.repairs(
        f"""
          history = []
          for epoch in range(5):
              for x, y in batches:
                  loss = mse_loss(model(x), y)
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
        -         history.append((epoch, loss))  # AB008
        +         history.append((epoch, loss.{cut}()))
          print(min(history, key=lambda row: {key})[0], len(dict(history)))
        """,
        meant=AS_BEFORE,
        raises=None,
        safe=True,
    )


@pytest.mark.parametrize(
    ("start", "holder", "use"),
    [
        ("curves = {'train': losses}", "curves['train']", "torch.stack(losses).mean()"),
        ("import torch as th", "losses", "th.log(losses[-1])"),
        ("from torch import abs", "losses", "abs(losses[-1])"),
    ],
)
def test_a_use_under_another_name_still_gets_a_tensor(start, holder, use):
    replace(MODEL, below="report()\n").repairs(
        f"""
          losses = []
          {start}
          for epoch in range(5):
              for x, y in batches:
                  loss = mse_loss(model(x), y)
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
        -         {holder}.append(loss)  # AB008
        +         {holder}.append(loss.detach())
          report = lambda: print(f"{{{use}:.4f}}")
        """,
        meant=AS_BEFORE,
        raises=None,
        safe=True,
    )


OPTIONS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--every", type=int, default=2)
args = parser.parse_args([])
"""
NUMBERED = [
    "enumerate(batches, 1)",
    "zip(range(1, 5), batches)",
    "enumerate(torch.utils.data.DataLoader(batches, batch_size=None), 1)",
]


@pytest.mark.parametrize("numbered", NUMBERED)
@pytest.mark.parametrize("scaling", ["pass", "loss /= args.every"])
def test_a_sum_starts_again_only_in_the_passes_that_differentiate_it(numbered, scaling):
    MODEL.plus(OPTIONS).repairs(
        f"""
          loss = 0
          for i, (x, y) in {numbered}:
              loss += mse_loss(model(x), y)  # AB001
              if i % args.every == 0:
                  {scaling}
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
        +         loss = 0
        """,
        meant={"opt.step()": "opt.step(); loss = 0"},
        safe=True,
    )


@pytest.mark.parametrize("numbered", NUMBERED)
def test_a_state_is_cut_only_in_the_passes_that_differentiate_it(numbered):
    CELL.plus(OPTIONS).repairs(
        f"""
          state = torch.zeros(6, 3)
          for i, (x, y) in {numbered}:
              state = cell(x, state)  # AB002
              if i % args.every == 0:
                  opt.zero_grad()
                  mse_loss(state, y).backward()
                  opt.step()
        +         state = state.detach()
        """,
        meant={"opt.step()": "opt.step(); state = state.data"},
        safe=True,
        second="state = torch.zeros(6, 3)",
    )
