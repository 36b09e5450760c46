"""Programs that reading alone cannot follow are repaired from what their run has shown.

`-` and `+` lines are the faulty program and the one that was meant, which the fix must train like.
"""

import os
import re
import sys
import textwrap

import pytest

from autofix_backward.cli.apply import Consent
from autofix_backward.cli.run_report import report
from autofix_backward.project.workspace import Project
from autofix_backward.report.watched import RunRecord
from autofix_backward.runtime.watcher.sitecustomize.hooks import Watcher
from tests.harness import checked
from tests.project.helpers import write_tree
from tests.report.building import read_report
from tests.running import assert_same_training, run

HEAD = """\
import importlib, json, os, pickle, sys, torch
from torch import nn
sys.path.insert(0, "site-packages")
import kit
"""
KIT = """\
import importlib, torch
from torch import nn

def fit(model, batches, callback):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        loss = model(x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        callback(loss)

def minimise(objective, optimizer):
    for step in range(4):
        optimizer.zero_grad()
        (2 * objective(step)).backward()
        optimizer.step()

def instantiate(target, *args):
    module, _, name = target.rpartition(".")
    return getattr(importlib.import_module(module), name)(*args)

class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 4), nn.Linear(4, 1)

    def forward(self, x):
        return self.last(self.first(x).tanh())
"""
TRAIN = """
  optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
  for x in torch.randn(4, 5, 3):
      loss = model(x).square().mean()
      optimizer.zero_grad()
      loss.backward()
      optimizer.step()
"""
SMOOTH = """
  # file: parts.py
  import torch
  from torch import nn

  class Plain(nn.Linear):
      pass

  class Smooth(nn.Module):
      def __init__(self):
          super().__init__()
          self.layer, self.mean = nn.Linear(3, 4), torch.zeros(4)

      def forward(self, x):
          y = self.layer(x).tanh()
-         self.mean = 0.9 * self.mean + 0.1 * y.mean(0)
+         self.mean = 0.9 * self.mean.detach() + 0.1 * y.mean(0)
          return y - self.mean

  TABLE = {"plain": Plain, "smooth": Smooth}
"""


PROGRAMS = {
    name: f"  import parts\n  model = {made}{TRAIN}{SMOOTH}"
    for name, made in {
        "not_the_first_entry": 'parts.TABLE[os.environ.get("NO_SUCH_OPTION", "smooth")]()',
        "named_in_a_config": """getattr(parts, json.loads('{"a": "smooth"}')["a"].title())()""",
        "built_by_a_library": 'kit.instantiate("parts.Smooth")',
        "unpickled": "pickle.loads(pickle.dumps(nn.Sequential(nn.Tanh(), parts.Smooth())))",
        "evaluated": 'eval("parts.Smooth()")',
    }.items()
} | {
    "a_librarys_loop": f"""\
  import parts
  model = parts.Smooth()
  kit.fit(model, torch.randn(4, 5, 3), lambda loss: print(loss.item())){SMOOTH}""",
    "a_librarys_callback": textwrap.dedent("""\
          model = nn.Linear(3, 1)
        - decay = model.weight.square().sum()
          def objective(step):
        +     decay = model.weight.square().sum()
              return model(torch.ones(3)).sum() + decay
          kit.minimise(objective, torch.optim.SGD(model.parameters(), lr=0.1))
    """),
    "a_hook_in_a_librarys_model": textwrap.dedent("""\
          model, terms = kit.Backbone(), []
          model.first.register_forward_hook(lambda _, x, y: terms.append(y.abs().mean()))
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for x in torch.randn(4, 5, 3):
        +     terms.clear()
              loss = model(x).square().mean() + sum(terms)
              optimizer.zero_grad()
              loss.backward()
              optimizer.step()
    """),
    "plug_ins_by_priority": textwrap.dedent("""\
          import bus
          for name in json.loads('["plugins"]'):
              importlib.import_module(name)
          model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          hooks = sorted([cls() for cls in bus.HOOKS], key=lambda hook: hook.priority)
          for x in torch.randn(4, 5, 3):
              loss = model(x).square().mean()
              for hook in hooks:
                  hook.after(loss, model, optimizer)
          # file: bus.py
          HOOKS = []
          def hook(cls):
              HOOKS.append(cls)
              return cls
          # file: plugins.py
          import torch
          from bus import hook
          @hook
          class Optimise:
              priority = 2
              def after(self, loss, model, optimizer):
                  optimizer.zero_grad()
                  loss.backward()
                  optimizer.step()
          @hook
          class Measure:
              priority = 1
              def after(self, loss, model, optimizer):
        -         (slope,) = torch.autograd.grad(loss, model[0].bias)
        +         (slope,) = torch.autograd.grad(loss, model[0].bias, retain_graph=True)
                  print(slope.norm().item())
    """),
    "a_generator_that_is_advanced": textwrap.dedent("""\
          def rollout(cell):
              state = torch.zeros(5, 4)
              for x in torch.randn(6, 5, 3):
        -         state = cell(x, state)
        +         state = cell(x, state.detach())
                  yield state.square().mean()
          model = nn.GRUCell(3, 4)
          optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), rollout(model)
          for step in range(5):
              loss = next(losses)
              optimizer.zero_grad()
              loss.backward()
              optimizer.step()
    """),
    "a_cycled_generator": textwrap.dedent("""\
          def features(encode):
              for x in torch.randn(2, 5, 3):
        -         yield encode(x)
        +         yield encode(x).detach()
          import itertools
          model, batches = nn.Linear(4, 1), itertools.cycle(features(nn.Linear(3, 4)))
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for step in range(5):
              x = next(batches)
              optimizer.zero_grad()
              model(x).square().mean().backward()
              optimizer.step()
    """),
    "a_data_set_that_remembers": textwrap.dedent("""\
          class Features(torch.utils.data.Dataset):
              def __init__(self):
                  self.encode, self.rows, self.seen = nn.Linear(3, 4), torch.randn(4, 3), {}
              def __len__(self):
                  return 4
              def __getitem__(self, index):
                  if index not in self.seen:
        -             self.seen[index] = self.encode(self.rows[index])
        +             self.seen[index] = self.encode(self.rows[index]).detach()
                  return self.seen[index]
          model, loader = nn.Linear(4, 1), torch.utils.data.DataLoader(Features(), batch_size=2)
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for epoch in range(3):
              for x in loader:
                  optimizer.zero_grad()
                  model(x).square().mean().backward()
                  optimizer.step()
    """),
    "a_write_after_a_configured_layer": textwrap.dedent("""\
          class Block(nn.Module):
              def __init__(self, name):
                  super().__init__()
                  self.layer, self.act = nn.Linear(3, 3), getattr(nn, name)()
              def forward(self, x):
                  out = self.act(self.layer(x))
        -         out += x
        +         out = out + x
                  return out
          model = Block(os.environ.get("NO_SUCH_OPTION", "Tanh"))""")
    + TRAIN,
    "sent_to_a_generator": textwrap.dedent("""\
          def pool():
              grids = [torch.zeros(3) for _ in range(2)]
              while True:
                  grown = yield torch.stack(grids)
                  for i, grid in enumerate(grown):
        -             grids[i] = grid
        +             grids[i] = grid.detach()
          model, source, grown = nn.Linear(3, 3), pool(), None
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for x in torch.randn(4, 3):
              grown = model(source.send(grown) + x).tanh()
              optimizer.zero_grad()
              grown.square().mean().backward()
              optimizer.step()
    """),
    "a_listener_without_a_constructor": textwrap.dedent("""\
          import parts
          names = json.loads('["Bank", "Console"]')
          listeners, model = [getattr(parts, name)() for name in names], nn.Linear(3, 3)
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for x in torch.randn(4, 3):
              out = model(x).tanh()
              optimizer.zero_grad()
              sum(each.loss(out) for each in listeners).backward()
              optimizer.step()
              for each in listeners:
                  each.stepped(out)
          # file: parts.py
          import torch
          class Bank:
              def __init__(self):
                  self.mean = torch.zeros(3)
              def loss(self, out):
                  return (out - self.mean).square().mean()
              def stepped(self, out):
        -         self.mean = 0.5 * self.mean + 0.5 * out
        +         self.mean = 0.5 * self.mean + 0.5 * out.detach()
          class Console:
              def loss(self, out):
                  return out.abs().mean()
              def stepped(self, out):
                  print(out.sum().item())
    """),
    "terms_in_an_entry": textwrap.dedent("""\
          import collections
          terms = collections.defaultdict(list)
          model = eval("nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))")
          for layer in model:
              layer.register_forward_hook(lambda _, x, y: terms["l2"].append(y.square().mean()))
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for x in torch.randn(4, 5, 3):
              loss = model(x).abs().mean() + sum(terms["l2"])
              optimizer.zero_grad()
              loss.backward()
              optimizer.step()
        +     terms["l2"].clear()
    """),
    "peers_that_take_turns": textwrap.dedent("""\
          nets = [eval("nn.Linear(3, 2)"), eval("nn.Linear(3, 2)")]
          optimizers = [torch.optim.SGD(net.parameters(), lr=0.1) for net in nets]
          def learn(optimizer, own, other):
        -     loss = own.square().mean() + nn.functional.mse_loss(own, other)
        +     loss = own.square().mean() + nn.functional.mse_loss(own, other.detach())
              optimizer.zero_grad()
              loss.backward()
              optimizer.step()
              print(loss.item())
          for x in torch.randn(4, 5, 3):
              outs = [net(x).tanh() for net in nets]
              for i in (0, 1):
                  learn(optimizers[i], outs[i], outs[1 - i])
    """),
    "stages_that_train_themselves": textwrap.dedent("""\
          import parts
          model = nn.Sequential(*(kit.instantiate("parts.Stage") for _ in range(2)))
          for x in torch.randn(4, 5, 3):
              model(x)
          # file: parts.py
          import torch
          class Stage(torch.nn.Module):
              def __init__(self):
                  super().__init__()
                  self.layer = torch.nn.Linear(3, 3)
                  self.optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
              def forward(self, x):
        -         y = self.layer(x).tanh()
        +         y = self.layer(x.detach()).tanh()
                  self.optimizer.zero_grad()
                  y.square().mean().backward()
                  self.optimizer.step()
                  return y
    """),
    "a_loss_without_a_graph": textwrap.dedent("""\
          import parts
          model, measure = nn.Linear(3, 1), getattr(parts, os.environ.get("NO_SUCH_OPTION", "l1"))
          optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
          for x in torch.randn(4, 5, 3):
              optimizer.zero_grad()
              measure(model(x)).backward()
              optimizer.step()
          # file: parts.py
          import torch
          def l1(out):
        -     return torch.tensor(out.abs().mean().item())
        +     return out.abs().mean()
    """),
}


def files(program, side):
    lines = (line[2:] for line in program.splitlines() if line[:1] in ("", " ", side))
    parts = ["train.py", *re.split(r"(?m)^# file: (.+)\n", HEAD + "\n".join(lines) + "\n")]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def project(folder, program, side):
    return write_tree(folder, {**files(program, side), "site-packages/kit.py": KIT})


def watch(root, evidence):
    """In a fork, which has torch already."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.chdir(root)
        sys.path.insert(0, str(root))
        sys.dont_write_bytecode = True
        sys.modules["torch"].set_num_threads(1)
        script = root / "train.py"
        sys.modules["__main__"].__file__ = str(script)
        code = compile(script.read_text(), script, "exec")
        watcher = Watcher(str(evidence), str(root), None)
        try:
            exec(code, {"__name__": "__main__"})
        except RuntimeError as error:
            watcher.write_uncaught(error)
    finally:
        os._exit(0)


def told(tmp_path, capfd, program):
    root = project(tmp_path.resolve() / "faulty", program, "-")
    watch(root, tmp_path / "evidence")
    record = RunRecord(Project(root))
    report(tmp_path / "evidence", Project(root), Consent(yes=True), record)
    read_report(str(record))
    return root, " ".join(capfd.readouterr().err.split())


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_safe_fix_trains_as_was_meant(tmp_path, capfd, name):
    with checked(files(PROGRAMS[name], "-")) as unwatched:
        assert not any(fix.safe for each in unwatched.findings for fix in each.fixes)
    root, text = told(tmp_path, capfd, PROGRAMS[name])
    assert "fixed" in text
    assert "assuming" not in text
    assert_same_training(run(root), run(project(tmp_path / "meant", PROGRAMS[name], "+")))


def test_a_story_without_a_rule_shows_the_store_and_names_no_mistake(tmp_path, capfd):
    program = textwrap.dedent("""\
          class Keeper:
              def keep(self, value):
                  self.kept = value
          keeper, model = Keeper(), nn.Linear(3, 3)
          exec("keeper.keep(model(torch.ones(3)).tanh())")
          for step in range(2):
              (keeper.kept * 2).sum().backward()
    """)
    indented = textwrap.indent(program, "  ")
    root, text = told(tmp_path, capfd, indented)
    assert re.search(r"self.kept = value \| -+ \S* ?stores into `keeper.kept`", text)
    assert "AB0" not in text
    assert (root / "train.py").read_text() == files(indented, "-")["train.py"]


@pytest.mark.parametrize(
    "weight",
    ['model.get_parameter("0.weight")', "kit.find(model)", "getattr(model, kit.NAME).weight"],
)
@pytest.mark.parametrize("shift", ["weight.data.add_(1)", "with torch.no_grad(): weight += 1"])
def test_a_graph_is_not_retained_past_a_write_that_may_be_to_its_weights(weight, shift):
    program = f"""\
import torch, kit
from torch import nn
model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
weight = {weight}
for x in torch.randint(5, (4, 2)):
    optimizer.zero_grad()
    out = model(x)
    out.square().mean().backward()
    {shift}
    out.abs().mean().backward()
    optimizer.step()
"""
    with checked({"train.py": program}) as result:
        (finding,) = (each for each in result.findings if each.rule.family == "reuse")
        assert all("again" in each.title for each in finding.fixes if each.safe)
