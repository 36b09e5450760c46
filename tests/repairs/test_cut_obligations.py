"""A cut is safe only if it suits every value, lies on every way, and serves every later use."""

import pytest

from tests.harness import AS_BEFORE, Setting
from tests.settings import CELL, DATA, HEADS, MODEL

STATEFUL = DATA.plus(
    """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 3)
            self.h = torch.zeros(6, 3)
    """
)


def test_a_continue_after_the_backward_gets_the_cut_first():
    CELL.repairs(
        """
          h = torch.zeros(6, 3)
          for x, y in batches:
        +     h = h.detach()
              h = cell(x, h)  # AB002
              opt.zero_grad()
              mse_loss(h, y).backward()
              if nn.utils.clip_grad_norm_(cell.parameters(), 1.0) > 0.1:
                  continue
              opt.step()
        """,
        meant={"cell(x, h)": "cell(x, h.data)"},
        second="h = torch.zeros(6, 3)",
        safe=True,
    )


@pytest.mark.parametrize(
    ("start", "test", "old"),
    [("None", "h is not None", "h"), ("0", "torch.is_tensor(h)", "x + h")],
)
def test_a_first_value_outlasts_an_empty_inner_loop(start, test, old):
    CELL.repairs(
        f"""
          h = {start}
          for (x, y), frames in zip(batches, torch.randn(5, 6, 3).split([0, 2, 1, 2])):
              out = cell(x)
              for frame in frames:
                  h = cell(frame, {old})  # AB002
                  out = out + h
              opt.zero_grad()
              mse_loss(out, y).backward()
              opt.step()
        +     if {test}:
        +         h = h.detach()
        """,
        meant={"    out = cell(x)": "    out, h = cell(x), getattr(h, 'data', h)"},
        second=f"h = {start}",
        safe=True,
    )


def test_a_state_that_is_a_pair_on_one_path_is_tested():
    DATA.repairs(
        """
          import os

          if os.environ.get("CELL") == "gru":
              rnn = nn.GRU(3, 3)
          else:
              rnn = nn.LSTM(3, 3)
          opt = torch.optim.SGD(rnn.parameters(), lr=0.1)
          h = None
          for x, y in batches:
              out, h = rnn(x, h)  # AB002
              opt.zero_grad()
              mse_loss(out, y).backward()
              opt.step()
        +     h = tuple(t.detach() for t in h) if isinstance(h, tuple) else h.detach()
        """,
        meant={"opt.step()": "opt.step(); h = [t.data for t in h] if len(h) == 2 else h.data"},
        second="h = None",
        safe=True,
    )


@pytest.mark.parametrize(
    ("start", "cut", "safe"),
    [
        ("torch.zeros(1, 3)", "h.detach()", True),
        ("None", "tuple(t.detach() for t in h) if isinstance(h, tuple) else h.detach()", False),
    ],
)
def test_an_unread_models_state_is_a_tensor_only_with_evidence(start, cut, safe):
    DATA.plus("rnn = nn.GRU(3, 3)\n").unseen(
        "train(rnn, batches, torch.optim.SGD(rnn.parameters(), lr=0.1))\n"
    ).repairs(
        f"""
          import torch

          def train(model, loader, optimizer):
              h = {start}
              for x, y in loader:
                  out, h = model(x, h)  # AB002
                  optimizer.zero_grad()
                  (out - y).square().mean().backward()
                  optimizer.step()
        +         h = {cut}
        """,
        meant={"optimizer.step()": "optimizer.step(); h = h.data"},
        second=f"h = {start}",
        safe=safe,
    )


def test_state_behind_a_wrapper_is_written_to_its_module():
    STATEFUL.repairs(
        """
              def forward(self, x):
                  self.h = self.cell(x, self.h)  # AB002
                  return self.h

          net = nn.DataParallel(Net())
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        +     net.module.h = net.module.h.detach()
        """,
        meant={"cell(x, self.h)": "cell(x, self.h.data)"},
        second="net.module.h = torch.zeros(6, 3)",
        safe=True,
    )


def test_state_that_only_some_runs_wrap_is_cut_inside():
    STATEFUL.repairs(
        """
              def forward(self, x):
        +         self.h = self.h.detach()
                  self.h = self.cell(x, self.h)  # AB002
                  return self.h

          net = Net()
          if torch.cuda.device_count() > 1:
              net = nn.DataParallel(net)
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        """,
        meant={"cell(x, self.h)": "cell(x, self.h.data)"},
        second="self.h = torch.zeros(6, 3)",
        safe=True,
    )


def test_a_new_loop_leaves_the_authors_variable_alone():
    STATEFUL.repairs(
        """
              def forward(self, x):
                  self.h = self.cell(x, self.h)  # AB002
                  return self.h

          net, layer = nn.Sequential(Net(), Net()), 1.5
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        +     for part in net:
        +         part.h = part.h.detach()
          print(layer)
        """,
        meant={"cell(x, self.h)": "cell(x, self.h.data)", "print(": "part = net[1]; print("},
        second="for part in net:; part.h = torch.zeros(6, 3)",
        safe=True,
    )


def test_a_frozen_record_is_not_assigned_to():
    CELL.repairs(
        """
          from dataclasses import dataclass

          @dataclass(frozen=True)
          class State:
              h: torch.Tensor

          state = State(torch.zeros(6, 3))
          for x, y in batches:
        -     state = State(cell(x, state.h))  # AB002
        +     state = State(cell(x, state.h.detach()))
              opt.zero_grad()
              mse_loss(state.h, y).backward()
              opt.step()
        """,
        meant={"cell(x, state.h)": "cell(x, state.h.data)"},
        safe=True,
    )


def test_a_multiplier_keeps_its_value_and_passes_no_gradient():
    MODEL.repairs(
        """
          weight = 0
          for x, y in batches:
              out = model(x)
              excess = out.square().mean() - 0.01
        -     weight = max(0, weight + excess)  # AB002
        +     weight = max(0, weight + excess.detach())
              opt.zero_grad()
              (mse_loss(out, y) + weight * excess).backward()
              opt.step()
        """,
        meant={"weight + excess": "weight + excess.item()"},
        safe=True,
    )


def test_a_weight_that_alone_trains_a_layer_keeps_its_new_share():
    program = """
weight = 1.0
for x, y in batches:
    error, gain = mse_loss(left(x), y), right(x).mean()
    weight = weight + error + gain
    opt.zero_grad()
    (weight * error).backward()
    opt.step()
"""
    HEADS.fails(program)
    (finding,) = HEADS.findings(program)
    assert finding.fixes[0].title == "detach `weight` once per backward"


def test_a_running_value_keeps_its_value_and_may_be_a_number():
    MODEL.repairs(
        """
          weight = 0
          for x, y in batches:
              out = model(x)
              excess = out.square().mean(0) - 0.01
              weight = max(0, weight + excess[0])  # AB002
              opt.zero_grad()
              (mse_loss(out, y) + (weight * excess).sum()).backward()
              opt.step()
        +     if torch.is_tensor(weight):
        +         weight = weight.detach()
        """,
        meant={"max(0, weight +": "max(0, float(weight) +"},
        safe=True,
    )


@pytest.mark.parametrize(
    ("report", "cut"),
    [("print(float(sum(losses) / 2))", "item"), ("print(sum(losses).item())", "detach")],
)
def test_a_total_is_followed_to_what_its_caller_does(report, cut):
    MODEL.repairs(
        f"""
          def epoch():
              total = 0
              for x, y in batches:
                  loss = mse_loss(model(x), y)
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
        -         total += loss  # AB008
        +         total += loss.{cut}()
              return len(batches), total

          size, first = epoch()
          losses = [first * size, epoch()[1]]
          {report}
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_logged_loss_that_is_then_scaled_in_place_stays_a_tensor():
    MODEL.repairs(
        """
          seen = []
          for x, y in batches:
              loss = mse_loss(model(x), y)
        -     seen.append(loss)  # AB008
        +     seen.append(loss.detach())
              loss /= 2
              opt.zero_grad()
              loss.backward()
              opt.step()
          print(float(sum(seen)))
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_total_that_unread_code_gets_stays_a_tensor():
    MODEL.repairs(
        """
          import operator

          total = 0
          for x, y in batches:
        -     total += mse_loss(model(x), y)  # AB001
        +     step_loss = mse_loss(model(x), y)
        +     total += step_loss.detach()
              opt.zero_grad()
        -     total.backward()
        +     step_loss.backward()
              opt.step()
          print(operator.methodcaller("item")(total))
        """,
        meant={
            "total += mse": "now = mse",
            "total.backward()": "now.backward(); total += now.data",
        },
        safe=True,
    )


def test_a_split_reaches_the_backward_of_each_branch():
    MODEL.repairs(
        """
          import sys

          total = 0
          for x, y in batches:
        -     total += mse_loss(model(x), y)  # AB001
        +     step_loss = mse_loss(model(x), y)
        +     total += step_loss.item()
              opt.zero_grad()
              if "--half" in sys.argv:
        -         (total / 2).backward()
        +         (step_loss / 2).backward()
              else:
        -         total.backward()
        +         step_loss.backward()
              opt.step()
          print(float(total))
        """,
        meant={
            "total += mse_loss(model(x), y)": "now = mse_loss(model(x), y); total += float(now)",
            "(total / 2)": "(now / 2)",
            "total.backward": "now.backward",
        },
        safe=True,
    )


def test_a_sum_by_way_of_a_temporary_is_split():
    MODEL.repairs(
        """
          loss = 0
          for x, y in batches:
        -     updated = loss + mse_loss(model(x), y)  # AB001
        -     loss = updated
        +     step_loss = 0
        +     updated = step_loss + mse_loss(model(x), y)
        +     step_loss = updated
              opt.zero_grad()
        -     loss.backward()
        +     loss += step_loss.item()
        +     step_loss.backward()
              opt.step()
          print(float(loss))
        """,
        meant={
            "loss + mse": "mse",
            "loss = updated": "loss += float(updated)",
            "loss.backward": "updated.backward",
        },
        safe=True,
    )


def test_a_window_of_losses_that_each_had_their_own_backward_is_correct():
    DATA.accepts(
        """
        def fit(rule, outer, window, learn=True):
            if not learn:
                window = 1
            theta, total = torch.ones(4, requires_grad=True), None
            for step in range(1, 11):
                loss = theta.pow(2).sum()
                if total is None:
                    total = loss
                else:
                    total += loss
                loss.backward(retain_graph=learn)
                theta = theta + rule(theta.grad.detach().clone())
                theta.retain_grad()
                if step % window == 0:
                    if learn:
                        outer.zero_grad()
                        total.backward()
                        outer.step()
                    total = None
                    theta = theta.detach().requires_grad_()

        rule = nn.Linear(4, 4)
        outer = torch.optim.SGD(rule.parameters(), lr=1e-4)
        fit(rule, outer, 5)
        fit(rule, outer, 5, learn=False)
        """
    )


def test_a_cache_of_transformers_is_cut_layer_by_layer():
    Setting(runs=False).repairs(
        """
          import torch
          from transformers import AutoModelForCausalLM

          model = AutoModelForCausalLM.from_pretrained("gpt2")
          opt = torch.optim.SGD(model.parameters(), lr=0.1)
          past = None
          for chunk in torch.randint(32, (4, 2, 6)):
              out = model(chunk, labels=chunk, past_key_values=past, use_cache=True)  # AB002
              past = out.past_key_values
              out.loss.backward()
        +     for layer in past.layers:
        +         layer.keys, layer.values = layer.keys.detach(), layer.values.detach()
          opt.step()
        """,
        safe=True,
    )


def test_a_function_that_writes_into_its_modules_tensor_declares_it_to_detach_it():
    MODEL.repairs(
        """
          from solver import solve

          scratch = torch.zeros(2, 6, 3)

          def objective(x, y):
        +     global scratch
        +     scratch = scratch.detach()
              scratch[0][:] = model(x)  # AB002
              return mse_loss(scratch.sum(0), y)

          solve(objective, batches, opt)
          # file: solver.py
          def solve(objective, batches, opt):
              for x, y in batches:
                  opt.zero_grad()
                  objective(x, y).backward()
                  opt.step()
        """,
        meant={"    scratch[0]": "    scratch = torch.zeros(2, 6, 3)\n    scratch[0]"},
        safe=True,
    )


def test_a_container_that_the_callee_fills_is_not_copied():
    MODEL.plus(
        """
        side = nn.Linear(3, 3)
        side_opt = torch.optim.SGD(side.parameters(), lr=0.1)
        """
    ).repairs(
        """
          def observe(record, x):
        -     error = mse_loss(side(x), record["errors"])  # AB004
        +     error = mse_loss(side(x), record["errors"].detach())
              side_opt.zero_grad()
              error.backward()
              side_opt.step()
              record["side"] = error

          for x, y in batches:
              record = {"errors": (model(x) - y).square()}
              opt.zero_grad()
              record["errors"].mean().backward()
              opt.step()
              observe(record, x)
              print([each.mean().item() for each in record.values()])
        """,
        meant={'side(x), record["errors"]': 'side(x), record["errors"].data'},
        safe=True,
    )
