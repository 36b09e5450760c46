"""Another spelling gets the same repair, and is safe only where it adds no doubt."""

import re
import textwrap
from dataclasses import replace

import pytest

from tests.libraries.frameworks.test_lightning import LIGHTNING
from tests.settings import CELL, DATA, MODEL

SCALED = MODEL.plus('scaler = torch.amp.GradScaler("cpu")\n')
LOGGED = LIGHTNING.plus(
    """
    def logged(method):
        def call(*args):
            return method(*args)
        return call
    """
)


def _first_fix(setting, program):
    (finding,) = setting.findings(program)
    return finding.fixes[0]


def test_new_code_calls_torch_by_the_authors_name_for_it():
    aliased = re.sub(r"(?<!from )torch\.", "th.", MODEL.set_up).replace("torch\n", "torch as th\n")
    replace(MODEL, set_up=aliased).repairs(
        """
          weight = 0.1
          for x, y in batches:
              excess = model(x).pow(2).mean(0) - 0.05
              weight = max(0, weight + 0.5 * excess[0])  # AB002
              opt.zero_grad()
              (mse_loss(model(x), y) + (weight * excess).sum()).backward()
              opt.step()
        +     if th.is_tensor(weight):
        +         weight = weight.detach()
        """,
        meant={"max(0, weight +": "max(0, th.as_tensor(weight).data +"},
        safe=True,
    )


@pytest.mark.parametrize(("more", "is_used"), [("", True), ("def f(t): return t\n", False)])
def test_a_name_for_torch_that_is_also_a_variable_is_not_used(more, is_used):
    program = f"import torch as t\n{more}w = t.ones(3, requires_grad=True)\n"
    program += "for _ in range(3):\n    w.sum().backward()\n    w -= w.grad\n    w.grad = None\n"
    (finding,) = replace(DATA, set_up="").findings(program)
    written = "".join(edit.text for fix in finding.fixes for edit in fix.edits)
    assert ("with t.no_grad()" in written) == is_used


@pytest.mark.parametrize(
    ("above", "below"),
    [("", "import torch as th"), ("", "import torch"), ("import torch as th", "")],
)
def test_an_import_that_comes_later_or_stands_in_a_text_gives_no_name(above, below):
    replace(DATA, set_up=f'"""\n{above}\n"""\n').repairs(
        f"""
        + import torch
          from torch import ones
          w = ones(3, requires_grad=True)
          for _ in range(3):
              w.sum().backward()
        -     w -= w.grad  # AB102
        +     with torch.no_grad():
        +         w -= w.grad
              w.grad = None
          {below or "pass"}
        """,
        raises="leaf Variable",
        meant={"w -= w.grad": "w.data -= w.grad"},
        safe=True,
    )


@pytest.mark.parametrize(
    ("draw", "repair"),
    [
        ("rows = order(24)[:6]", "reset"),
        ("drawn = torch.randperm(24)[:6]\n    rows = drawn", "reset"),
        ("order = torch.arange\n    rows = order(24)[step : step + 6]", "detach"),
    ],
)
def test_a_draw_is_known_under_another_name(draw, repair):
    program = f"""
from torch import randperm as order
rnn = nn.GRU(3, 3, batch_first=True)
opt = torch.optim.SGD(rnn.parameters(), lr=0.1)
data, h = torch.randn(24, 5, 3), None
for step in range(4):
    {draw}
    out, h = rnn(data[rows], h)
    opt.zero_grad()
    out.pow(2).mean().backward()
    opt.step()
"""
    assert _first_fix(DATA, program).title.startswith(repair)


@pytest.mark.parametrize(("make", "is_safe"), [("zeros", True), ("randn", False)])
def test_a_first_value_is_followed_through_a_temporary(make, is_safe):
    DATA.repairs(
        f"""
          class Net(nn.Module):
              def __init__(self):
                  super().__init__()
                  self.rnn = nn.GRU(3, 3)
                  first = torch.{make}(1, 3)
                  self.h = first

              def forward(self, x):
                  out, self.h = self.rnn(x, self.h)  # AB002
                  return out

          net = Net()
          opt = torch.optim.SGD(net.parameters(), lr=0.1)
          for x, y in torch.utils.data.DataLoader(batches, batch_size=None, shuffle=True):
        +     net.h = torch.{make}(1, 3)
              loss = mse_loss(net(x), y)
              opt.zero_grad()
              loss.backward()
              opt.step()
        """,
        meant={"(x, self.h)": f"(x, torch.{make}(1, 3))"},
        second="net.h = net.h.detach()",
        safe=is_safe,
    )


@pytest.mark.parametrize(
    ("error", "is_safe"), [("KeyboardInterrupt", True), ("MemoryError", False)]
)
def test_only_a_handler_of_errors_skips_the_new_line(error, is_safe):
    program = f"""
h, window = torch.zeros(6, 3), 0
for step, (x, y) in enumerate(batches):
    try:
        h = cell(x, h)
        window += mse_loss(h, y)
        if step % 2:
            opt.zero_grad()
            window.backward()
            opt.step()
            window = 0
    except {error}:
        break
"""
    assert _first_fix(CELL, program).safe == is_safe


@pytest.mark.parametrize(("between", "is_safe"), [("", True), ("assert loss < 9", False)])
def test_two_calls_in_a_row_under_one_handler_run_together(between, is_safe):
    program = f"""
for x, y in batches:
    try:
        loss = mse_loss(model(x), y)
        loss.backward()
        {between}
        scaler.scale(loss).backward()
        scaler.step(opt)
        scaler.update()
        opt.zero_grad()
    except AssertionError:
        continue
"""
    assert _first_fix(SCALED, program).safe == is_safe


@pytest.mark.parametrize("check", ["assert loss < 0.1", "if loss > 0.1: raise AssertionError"])
@pytest.mark.parametrize("calls", ["loss.backward()\n        finish(loss)", "both(loss)"])
def test_a_backward_that_trains_when_the_other_is_called_off_is_not_just_removed(calls, check):
    program = f"""
def finish(loss):
    {check}
    scaler.scale(loss).backward()

def both(loss):
    {"loss.backward(); finish(loss)" if "both" in calls else "pass"}

for x, y in batches:
    loss = mse_loss(model(x), y)
    opt.zero_grad()
    try:
        {calls}
    except AssertionError:
        pass
    opt.step()
"""
    assert not _first_fix(SCALED, program).safe


@pytest.mark.parametrize(
    ("then", "is_safe"), [("pass", True), ("if torch.get_num_threads() < 0: return None", False)]
)
def test_a_decorator_passes_the_returned_loss_on(then, is_safe):
    program = f"""
class Net(Base):
    @logged
    def training_step(self, batch):
        loss = mse_loss(self.cell(batch[0]), batch[1])
        loss.backward()
        {then}
        return loss
{LIGHTNING.end}"""
    (finding,) = LOGGED.findings(program)
    assert any(fix.safe for fix in finding.fixes) == is_safe


@pytest.mark.parametrize("call", ["torch.autograd.backward", "differentiate"])
def test_any_call_for_an_inputs_gradient_becomes_autograd_grad(call):
    LIGHTNING.repairs(
        f"""
          def differentiate(value):
              value.backward()

          class Net(Base):
              def training_step(self, batch):
                  x, y = batch
                  x.requires_grad_()
                  clean = mse_loss(self.cell(x), y)
        -         {call}(clean)  # AB007
        -         return clean + mse_loss(self.cell(x.detach() + 0.2 * x.grad.sign()), y)
        +         (x_grad,) = torch.autograd.grad(clean, x, retain_graph=True)
        +         return clean + mse_loss(self.cell(x.detach() + 0.2 * x_grad.sign()), y)
        """,
        meant={f"{call}(clean)": "x.grad = None; mse_loss(self.cell(x), y).backward()"},
        safe=True,
    )


def test_a_helper_that_only_differentiates_is_removed_where_it_is_called():
    MODEL.repairs(
        """
          def differentiate(value):
              value.backward()

          for x, y in batches:
              loss = mse_loss(model(x), y)
              opt.zero_grad()
              differentiate(loss)
        -     differentiate(loss)  # AB007
              opt.step()
        """,
        meant={"(loss)\n    differentiate(loss)": "(loss + 0)"},
        safe=True,
    )


def test_a_helper_that_does_more_keeps_its_calls():
    MODEL.advises(
        """
        def differentiate(value):
            print(value.item())
            value.backward()  # AB007

        for x, y in batches:
            loss = mse_loss(model(x), y)
            opt.zero_grad()
            differentiate(loss)
            differentiate(loss)
            opt.step()
        """
    )


def test_a_parameter_with_the_helpers_name_may_be_another_function():
    program = """
def differentiate(value):
    value.backward()

def fit(differentiate):
    for x, y in batches:
        loss = mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        differentiate(loss)
        opt.step()

fit(print)
fit(differentiate)
"""
    assert not _first_fix(MODEL, program).safe


def test_a_loss_that_a_helper_gets_alone_and_in_a_total_is_not_just_counted_twice():
    program = """
def differentiate(value):
    value.backward()

for epoch in range(3):
    for x, y in batches:
        out = model(x)
        loss = mse_loss(out, y)
        opt.zero_grad()
        differentiate(loss)
        if epoch < 2:
            differentiate(loss + out.abs().mean())
        opt.step()
"""
    assert not _first_fix(MODEL, program).safe


def test_closures_that_each_fill_their_own_rows_share_no_scratch_tensor():
    program = """
table = torch.zeros(2, 6, 3)

def make(task):
    rows = [task]
    def objective(x, y):
        for row in rows:
            table[row] = model(x)
        return mse_loss(table.sum(0), y)
    return objective

objectives = [make(0), make(1)]
for x, y in batches:
    for objective in objectives:
        opt.zero_grad()
        objective(x, y).backward()
        opt.step()
"""
    assert not _first_fix(MODEL, program).safe


def test_a_log_that_the_update_only_appends_to_is_not_emptied():
    MODEL.repairs(
        """
          def learn():
              for term in terms:
                  seen.append(1)
              opt.zero_grad()
              sum(terms).backward()
              opt.step()
        +     terms.clear()

          terms, seen = [], []
          for epoch in range(3):
              for x, y in batches:
                  terms.append(mse_loss(model(x), y))  # AB001
              learn()
          print(len(seen))
        """,
        meant={"    for x, y": "    terms = []\n    for x, y"},
        safe=True,
    )


@pytest.mark.parametrize(
    ("manager", "is_safe"), [("nullcontext()", True), ("suppress(IndexError)", False)]
)
def test_a_scratch_tensor_of_an_enclosing_function_is_declared_nonlocal(manager, is_safe):
    MODEL.repairs(
        f"""
          import contextlib
          from solver import solve

          def main():
              rows = [0, 1]
              scratch = torch.zeros(2, 6, 3)

              def objective(x, y):
                  "The loss."
        +         nonlocal scratch
        +         scratch = scratch.detach()
                  for row in rows:
                      with contextlib.{manager}:
                          scratch[row][:] = model(x)  # AB002
                  return mse_loss(scratch.sum(0), y)

              solve(objective, batches, opt)

          main()
          # file: solver.py
          def solve(objective, batches, opt):
              for x, y in batches:
                  opt.zero_grad()
                  objective(x, y).backward()
                  opt.step()
        """,
        meant={"        for row": "        scratch = torch.zeros(2, 6, 3)\n        for row"},
        safe=is_safe,
    )


@pytest.mark.parametrize("loop", ["for step in range(4):", "while step < 4:\n    step += 1"])
@pytest.mark.parametrize(
    ("data", "is_safe"), [("batches[step % 4][0]", True), ("torch.randn(6, 3)", False)]
)
def test_the_counter_of_a_while_is_the_loops_variable(loop, data, is_safe):
    program = f"""
point, step = torch.randn(6, 3), 0
{loop}
    x = {data}
    point = model(point) * x
    opt.zero_grad()
    point.pow(2).mean().backward()
    opt.step()
"""
    assert _first_fix(MODEL, program).safe == is_safe


def test_a_layer_is_registered_through_the_authors_name_for_nn():
    program = """
import torch
from torch import nn as layers

class Net(layers.Module):
    def __init__(self):
        super().__init__()
        self.head = layers.Linear(3, 3)
        self.body = [layers.Linear(3, 3), layers.Tanh()]

    def forward(self, x):
        return self.head(self.body[0](x))

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    opt.zero_grad()
    net(torch.randn(3)).sum().backward()
    opt.step()
"""
    edits = _first_fix(replace(DATA, set_up=""), program).edits
    assert "layers.ModuleList(" in "".join(each.text for each in edits)


def _has_safe_fix(setting, program):
    (finding,) = setting.findings(program)
    return any(fix.safe for fix in finding.fixes)


@pytest.mark.parametrize(
    ("start", "is_safe"),
    [
        ("t = torch.zeros(1, 3); self.h = t", True),
        ("self.h = next(self.parameters()).new_zeros(1, 3)", True),
        ("self.h = torch.zeros(1, 3); self.h[0, 0] = 1", False),
        ("t = torch.empty(1, 3); self.h = t; nn.init.ones_(self.h)", False),
        ("self.h = torch.zeros(1, 3); self.h.data.fill_(1)", False),
        ("self.h = torch.full((1, 3), 1.0 * next(levels))", False),
        (
            "if os.getenv('COLD'): self.h = torch.zeros(1, 3)\nelse: self.h = torch.ones(1, 3)",
            False,
        ),
        ("self.h = torch.zeros(1, 3)\nif os.getenv('WARM'): self.h = torch.ones(1, 3)", False),
    ],
)
def test_a_reset_is_safe_only_if_it_gives_the_whole_first_value(start, is_safe):
    program = f"""
import os
levels = iter(range(9))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(3, 3)
{textwrap.indent(start, " " * 8)}

    def forward(self, x):
        out, self.h = self.rnn(x, self.h)
        return out

net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x, y in torch.utils.data.DataLoader(batches, batch_size=None, shuffle=True):
    opt.zero_grad()
    mse_loss(net(x), y).backward()
    opt.step()
"""
    DATA.fails(program)
    assert _has_safe_fix(DATA, program) == is_safe


REPORT = "print([p.grad.norm() for p in net.parameters() if p.grad is not None])"


@pytest.mark.parametrize(
    ("decorator", "is_safe"),
    [
        ("@contextlib.contextmanager\ndef around():\n    yield\n    print('done')", True),
        (f"@contextlib.contextmanager\ndef around():\n    yield\n    {REPORT}", False),
        (
            "class around(contextlib.ContextDecorator):\n    def __enter__(self): pass\n"
            f"    def __exit__(self, *error): {REPORT}",
            False,
        ),
    ],
)
def test_a_context_as_a_decorator_may_read_the_gradients_of_a_deleted_call(decorator, is_safe):
    program = f"""
import contextlib
{decorator}

class Net(Base):
    @around()
    def training_step(self, batch):
        loss = mse_loss(self.cell(batch[0]), batch[1])
        loss.backward()
        return loss
"""
    LIGHTNING.fails(program)
    assert _has_safe_fix(LIGHTNING, program + LIGHTNING.end) == is_safe


def test_a_cut_is_not_skipped_by_an_interrupt_that_the_program_raises():
    CELL.repairs(
        """
          def check(step):
              if step == 1:
                  raise KeyboardInterrupt

          h = torch.zeros(6, 3)
          for step, (x, y) in enumerate(batches):
        +     h = h.detach()
              try:
                  h = cell(x, h)  # AB002
                  opt.zero_grad()
                  mse_loss(h, y).backward()
                  check(step)
                  opt.step()
              except KeyboardInterrupt:
                  continue
        """,
        meant={"cell(x, h)": "cell(x, h.data)"},
        second="h = torch.zeros(6, 3)",
        safe=True,
    )


@pytest.mark.parametrize("size", ["lambda: len(seen)", "seen.__len__"])
def test_a_list_that_the_loss_reads_through_a_callable_is_no_mere_log(size):
    program = f"""
def learn():
    for term in terms:
        seen.append(1)
    opt.zero_grad()
    (sum(terms) / size()).backward()
    opt.step()

terms, seen = [], []
size = {size}
for epoch in range(3):
    for x, y in batches:
        terms.append(mse_loss(model(x), y))
    learn()
"""
    MODEL.fails(program)
    fix = _first_fix(MODEL, program)
    assert not fix.safe or any("seen.clear()" in each.text for each in fix.edits)


@pytest.mark.parametrize(
    "loop",
    [
        "while True:\n    step += 1\n    if step > 4: break",
        "while run['step'] < 4:\n    run['step'] += 1",
        "while len(log) < 4:\n    log.append(0)",
    ],
)
@pytest.mark.parametrize(
    ("data", "is_safe"),
    [("batches[(step + run['step'] + len(log)) % 4][0]", True), ("torch.randn(6, 3)", False)],
)
def test_noise_is_no_stream_however_a_while_ends(loop, data, is_safe):
    program = f"""
point, step, run, log = torch.randn(6, 3), 0, dict(step=0), []
{loop}
    x = {data}
    point = model(point) * x
    opt.zero_grad()
    point.pow(2).mean().backward()
    opt.step()
"""
    MODEL.fails(program)
    assert _first_fix(MODEL, program).safe == is_safe


@pytest.mark.parametrize(
    ("option", "is_safe"),
    [
        ("precision='32-true'", True),
        ("precision='bf16-mixed'", False),
        ("**{'precision': 'bf16-mixed'}", False),
        ("plugins=[L.pytorch.plugins.MixedPrecision('bf16-mixed', 'cpu')]", False),
    ],
)
def test_lightning_casts_in_a_step_and_not_in_the_hook_that_a_forward_leaves(option, is_safe):
    program = """
class Net(Base):
    def on_fit_start(self):
        self.table = self.cell(self.h).tanh()

    def training_step(self, batch):
        return mse_loss(self.table * batch[0], batch[1])
"""
    setting = replace(LIGHTNING, end=LIGHTNING.end.replace("max_", f"{option}, max_"))
    setting.fails(program)
    assert _has_safe_fix(setting, program + setting.end) == is_safe


@pytest.mark.parametrize(
    ("between", "is_safe"),
    [("pass", True), ("torch.backends.mkldnn.matmul.fp32_precision = 'ieee'", False)],
)
def test_a_forward_does_not_move_past_a_flag_of_a_backend(between, is_safe):
    program = f"""
table = model(batches[0][0]).tanh()
{between}
for x, y in batches:
    opt.zero_grad()
    mse_loss(table * x, y).backward()
    opt.step()
"""
    MODEL.fails(program)
    assert _has_safe_fix(MODEL, program) == is_safe
