"""Values are followed through imports, and a fix may edit another file."""

from dataclasses import replace

import pytest

from autofix_backward.engine.files import ProjectFiles
from autofix_backward.project.discovery import Files
from autofix_backward.project.settings import Settings
from autofix_backward.project.workspace import Project
from tests.harness import AS_BEFORE
from tests.project.helpers import write_tree
from tests.running import VERSION
from tests.settings import CELL, DATA, MODEL

CARRIED = """
  {statement}

  h = torch.zeros(6, 3)
  for x, y in batches:
      h = {call}(cell, x, h){mark}
      opt.zero_grad()
      mse_loss(h, y).backward()
      opt.step()
{cut}
  # file: {path}
  def advance(cell, x, h):
      return cell(x, {state})
{others}
"""
layouts = pytest.mark.parametrize(
    "layout",
    [
        {"statement": statement, "call": call, "path": path, "others": others}
        for statement, call, path, others in [
            ("import steps", "steps.advance", "steps.py", ""),
            ("from steps import *", "advance", "steps.py", ""),
            ("import lab.steps as s", "s.advance", "lab/steps.py", ""),
            ("from lab import steps", "steps.advance", "lab/steps.py", "  # file: lab/__init__.py"),
            (
                "from lab import go",
                "go",
                "lab/steps.py",
                "  # file: lab/__init__.py\n  from .steps import advance as go",
            ),
            (
                "from lab.inner.api import advance",
                "advance",
                "lab/steps.py",
                "  # file: lab/inner/api.py\n  from ..steps import advance",
            ),
            ("from lab.steps import advance", "advance", "src/lab/steps.py", ""),
        ]
    ],
    ids=lambda layout: layout["statement"],
)
INSTALLED = replace(CELL, above="import sys; sys.path.append('src')\n")


@layouts
def test_an_imported_helper_carries_the_state(layout):
    INSTALLED.repairs(
        CARRIED.format(**layout, state="h", mark="  # AB002", cut="+     h = h.detach()"),
        meant={"cell(x, h)": "cell(x, h.data)"},
        second="h = torch.zeros(6, 3)",
        safe=True,
    )


@layouts
def test_an_imported_helper_cuts_the_state(layout):
    program = CARRIED.format(**layout, state="h.detach()", mark="", cut="")
    INSTALLED.accepts(program)


def test_state_in_a_nested_module_is_cut_by_the_loop():
    DATA.repairs(
        """
          from nets import Net

          net = Net()
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in batches:
              opt.zero_grad()
              mse_loss(net(x), y).backward()
              opt.step()
        +     net.memory.h = net.memory.h.detach()
          # file: nets.py
          import torch
          from torch import nn

          class Memory(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.cell = nn.GRUCell(3, 3)
                  self.h = torch.zeros(6, 3)

              def forward(self, x):
                  self.h = self.cell(x, self.h)  # AB002
                  return self.h

          class Net(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.memory, self.head = Memory(), nn.Linear(3, 3)

              def forward(self, x):
                  return self.head(self.memory(x))
        """,
        meant={"cell(x, self.h)": "cell(x, self.h.data)"},
        second="net.memory.h = torch.zeros(6, 3)",
        safe=True,
    )


def test_a_fix_edits_the_imported_file_that_holds_the_loop():
    MODEL.repairs(
        """
          from loops import fit

          print(fit(model, opt, batches))
          # file: loops.py
          def fit(net, opt, loader):
              loss = 0
              for x, y in loader:
        -         loss += (net(x) - y).square().mean()  # AB001
        +         step_loss = (net(x) - y).square().mean()
        +         loss += step_loss.item()
                  opt.zero_grad()
        -         loss.backward()
        +         step_loss.backward()
                  opt.step()
              return float(loss)
        """,
        meant={
            "loss = 0": "total = 0",
            "loss += ": "loss = ",
            "opt.step()": "opt.step(); total += loss.item()",
            "float(loss)": "total",
        },
        safe=True,
    )


def test_one_fix_edits_two_files():
    CELL.repairs(
        """
          from steps import descend

          h = torch.zeros(6, 3)
          for x, y in batches:
              h = cell(x, h)  # AB002
              descend(opt, mse_loss(h, y))
        +     h = h.detach()
          # file: steps.py
          def descend(opt, loss):
              opt.zero_grad()
        -     loss.backward(retain_graph=True)
        +     loss.backward()
              opt.step()
        """,
        raises=VERSION,
        meant={"cell(x, h)": "cell(x, h.data)", "retain_graph=True": ""},
        second="h = torch.zeros(6, 3); loss.backward()",
        safe=True,
    )


def test_a_base_class_owns_the_loop_and_a_subclass_the_state():
    CELL.repairs(
        """
          from base import Loop

          class Recurrent(Loop):
              def __init__(self):
                  self.h = torch.zeros(6, 3)

              def objective(self, x, y):
                  self.h = cell(x, self.h)  # AB002
                  return mse_loss(self.h, y)

          Recurrent().fit(opt, batches)
          # file: base.py
          class Loop:
              def fit(self, opt, loader):
                  for x, y in loader:
                      opt.zero_grad()
                      self.objective(x, y).backward()
                      opt.step()
        +             self.h = self.h.detach()
        """,
        meant={"cell(x, self.h)": "cell(x, self.h.data)"},
        second="self.h = torch.zeros(6, 3)",
        safe=True,
    )


def test_a_hook_that_a_base_class_calls_cuts_the_state():
    CELL.accepts(
        """
        from base import Loop

        class Recurrent(Loop):
            h = torch.zeros(6, 3)

            def objective(self, x, y):
                self.h = cell(x, self.h)
                return mse_loss(self.h, y)

            def after_step(self):
                self.h = self.h.detach()

        Recurrent().fit(opt, batches)
        # file: base.py
        class Loop:
            def fit(self, opt, loader):
                for x, y in loader:
                    opt.zero_grad()
                    self.objective(x, y).backward()
                    opt.step()
                    self.after_step()
        """
    )


def test_a_shared_meter_is_left_as_it_is():
    MODEL.repairs(
        """
          from meters import History

          history = History()
          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        -     history.add(loss)  # AB008
        +     history.add(loss.detach())
          print(float(max(history.values)))
          # file: meters.py
          class History:
              def __init__(self):
                  self.values = []

              def add(self, value):
                  self.values.append(value)
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_a_library_is_not_the_folder_that_is_named_after_it(tmp_path):
    files = {
        "backends/torch/__init__.py": "",
        "chooser.py": "import importlib\nimportlib.import_module('backends.' + 'torch')\n",
        "train.py": "import torch\n",
        "versions.py": "__import__('torch')\n",
    }
    write_tree(tmp_path, files)
    around = ProjectFiles(Project(tmp_path), Settings(tmp_path), Files(()))
    assert around.importers(tmp_path / "backends/torch/__init__.py") == [tmp_path / "chooser.py"]


def test_a_method_of_a_model_makes_the_graph_and_not_what_prepares_its_input():
    DATA.unseen().accepts(
        """
        import torch
        import torch.nn.functional as F

        def update(critic, policy, memory, Scaler):
            scale = Scaler()
            critic_opt = torch.optim.Adam(critic.parameters())
            policy_opt = torch.optim.Adam(policy.parameters())
            for states, actions, returns in memory:
                inputs = scale(states)
                values, _ = critic.act(inputs, actions)
                critic_opt.zero_grad()
                F.mse_loss(values, returns).backward()
                critic_opt.step()
                chosen, _ = policy.act(inputs, actions)
                values, _ = critic.act(inputs, chosen)
                policy_opt.zero_grad()
                values.mean().backward()
                policy_opt.step()
        """
    )
