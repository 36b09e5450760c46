"""What a finding rests on where code cannot be read, and which guesses are too weak for one."""

import pytest

from tests.harness import AS_BEFORE, Setting
from tests.settings import DATA, GAN, MODEL, SEPARATE_TOTAL

VENDOR = """
# file: vendor.py
import contextlib
import torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 3))
        self.is_frozen = False

    def forward(self, x, rounded=False):
        out = super().forward(x)
        return out.detach().round() if rounded or self.is_frozen else out

    @contextlib.contextmanager
    def switched_off(self):
        self.is_frozen = True
        yield
        self.is_frozen = False

    def switch(self):
        self.is_frozen = not self.is_frozen

class Cell(nn.GRUCell):
    def forward(self, x, h):
        h = super().forward(x, h)
        return h * 2, h

class Forgetful(Cell):
    def forward(self, x, h):
        return super().forward(x, h.detach())

class Remembering(nn.GRUCell):
    h = None

    def forward(self, x):
        self.h = super().forward(x, self.h)
        return self.h

class Keyed(nn.GRUCell):
    def forward(self, x, state):
        h = super().forward(x, state["h"])
        return h * 2, {"h": h}

Descent = torch.optim.SGD

def frozen(function):
    return torch.no_grad()(function)

def descend(network):
    with torch.no_grad():
        for p in network.parameters():
            p -= 0.1 * p.grad
            p.grad = None

def truncate(network):
    network.h = network.h.detach()
    return True

def combine(terms):
    sum(terms).backward()
    return len(terms)
"""
INSTALLED = Setting(DATA.set_up + "import vendor\n", VENDOR)
NET = INSTALLED.plus("model = vendor.Net()\nopt = torch.optim.SGD(model.parameters(), lr=0.1)\n")
ENCODER = INSTALLED.plus(
    """
    encoder, head = nn.Linear(3, 3), nn.Linear(3, 3)
    opt = torch.optim.SGD(head.parameters(), lr=0.1)
    x, y = batches[0]
    """
)
STEP = """
    opt.zero_grad()
    loss.backward()
    opt.step()
"""
RATIO = "for _ in range(3):\n    loss = (model(x) - old).exp().mean()" + STEP


def test_what_is_differentiated_has_a_graph_so_its_sum_is_known():
    NET.repairs(
        """
          loss = 0
          for x, y in batches:
        -     loss += mse_loss(model(x), y)  # AB001
        +     step_loss = mse_loss(model(x), y)
        +     loss += step_loss.item()
              opt.zero_grad()
        -     loss.backward()
        +     step_loss.backward()
              opt.step()
          print(float(loss))
        """,
        meant=SEPARATE_TOTAL,
        safe=True,
    )


def test_two_installed_networks_whose_optimizers_step_have_graphs():
    Setting(GAN.set_up + "import vendor\n", VENDOR).plus(
        """
        gen, disc = vendor.Net(), vendor.Net()
        gen_opt, disc_opt = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (gen, disc))
        """
    ).repairs(
        """
          for z, real in batches:
              fake = gen(z)
        -     d_loss = disc(fake).mean() - disc(real).mean()  # AB004
        +     d_loss = disc(fake.detach()).mean() - disc(real).mean()
              disc_opt.zero_grad()
              d_loss.backward()
              disc_opt.step()
              gen_opt.zero_grad()
              (-disc(fake).mean()).backward()
              gen_opt.step()
        """,
        meant={"d_loss = disc(fake)": "d_loss = disc(fake.data)"},
        safe=True,
    )


THREADED = """
h = torch.zeros(6, 3)
for x, y in batches:
    out, h = model(x, h)
    loss = mse_loss(out, y)"""


def test_state_of_an_installed_model_is_a_warning_that_says_what_it_assumes():
    made = "model = vendor.Cell(3, 3)\nopt = torch.optim.SGD(model.parameters(), lr=0.1)"
    (finding,) = INSTALLED.findings(made + THREADED + STEP)
    assert (finding.rule.code, finding.severity) == ("AB002", "warning")
    assert [each.text for each in finding.assumes] == [
        "`h` comes out of `model` with a graph",
        "`model` passes on the graph of `h`",
    ]
    assert not any(fix.safe for fix in finding.fixes)


def test_a_model_that_is_chosen_by_name_is_not_guessed_at():
    made = "import os\nmodel = getattr(vendor, os.environ.get('CELL', 'Forgetful'))(3, 3)\n"
    INSTALLED.accepts(made + "opt = torch.optim.SGD(model.parameters(), lr=0.1)" + THREADED + STEP)


def test_a_function_that_makes_the_first_state_is_wrong_for_any_recurrent_model():
    INSTALLED.plus("cell = vendor.Cell(3, 3)\n").unseen(
        "train(cell, batches, torch.optim.SGD(cell.parameters(), lr=0.1))"
    ).repairs(
        """
          import torch

          def train(model, loader, optimizer):
              h = torch.zeros(6, 3)
              for x, y in loader:
                  out, h = model(x, h)  # AB002
                  optimizer.zero_grad()
                  torch.nn.functional.mse_loss(out, y).backward()
                  optimizer.step()
        +         h = h.detach()
        """,
        meant={"model(x, h)": "model(x, h.data)"},
        second="h = torch.zeros(6, 3)",
        safe=True,
    )


def test_an_earlier_call_of_the_same_form_is_assumed_to_have_a_graph():
    (finding,) = NET.findings("x = batches[0][0]\nold = model(x)\n" + RATIO)
    assert finding.severity == "warning"
    assert [each.text for each in finding.assumes] == ["the result of `model(x)` has a graph"]


@pytest.mark.parametrize(
    "reference",
    [
        "old = model(x, rounded=True)",
        "with model.switched_off():\n    old = model(x)",
        "model.switch()\nold = model(x)\nmodel.switch()",
        "@vendor.frozen\ndef reference(x):\n    return model(x)\nold = reference(x)",
    ],
)
def test_a_call_of_another_form_or_in_another_mode_may_have_no_graph(reference):
    NET.accepts(f"x = batches[0][0]\n{reference}\n{RATIO}")


@pytest.mark.parametrize("name", ["frozen", "with_grad_off"])
def test_a_decorator_of_another_file_is_read_whatever_its_name(name):
    MODEL.accepts(
        f"from helpers import {name}\n@{name}\ndef reference(x):\n    return model(x)\n"
        f"x = batches[0][0]\nold = reference(x)\n{RATIO}"
        f"# file: helpers.py\nimport torch\ndef {name}(f):\n    def inner(*a):\n"
        "        with torch.no_grad():\n            return f(*a)\n    return inner\n"
    )


@pytest.mark.parametrize("name", ["net", "augment"])
def test_a_name_does_not_make_a_model_of_an_argument(name):
    program = f"""
def fit(policy, opt, {name}, raw, y):
    x = {name}(raw)
    for _ in range(3):
        loss = policy(x, y)
        opt.zero_grad()
        loss.backward()
        opt.step()
"""
    assert DATA.findings(program) == []


HOISTED = "z = encoder(x)\nfor _ in range(3):\n    loss = mse_loss(head(z), y)" + STEP


@pytest.mark.parametrize(
    "program",
    [
        HOISTED + "    vendor.descend(encoder)\n",
        "import os\nnets = {'head': head, 'all': nn.Sequential(encoder, head)}\n"
        "opt = torch.optim.SGD(nets[os.environ.get('PART', 'all')].parameters(), lr=0.1)\n"
        + HOISTED,
        HOISTED
        + "    try:\n        1 / 0\n    except Exception:\n        vendor.descend(encoder)\n",
    ],
    ids=["an unread update", "an entry picked by an unknown key", "a handler"],
)
def test_weights_that_a_gap_may_update_are_not_frozen_by_a_safe_fix(program):
    (finding,) = ENCODER.findings(program)
    assert "constant" not in finding.message
    assert not any(fix.safe and "constant" in fix.title for fix in finding.fixes)


def test_state_whose_holder_is_handed_to_unread_code_may_be_cut_there():
    INSTALLED.accepts(
        """
        class Model(nn.GRUCell):
            h = None

        model = Model(3, 3)
        opt = torch.optim.SGD(model.parameters(), lr=0.1)
        for x, y in batches:
            model.h = model(x, model.h)
            opt.zero_grad()
            mse_loss(model.h, y).backward()
            opt.step()
            print(vendor.truncate(model))
        """
    )


def test_a_period_of_unknown_size_may_be_one():
    MODEL.accepts(
        """
        import os

        period = int(os.environ.get("PERIOD", 1))
        h = torch.zeros(6, 3)
        for t, (x, y) in enumerate(batches):
            if t % period == 0:
                h = h.detach()
            h = model(x + h)
            opt.zero_grad()
            mse_loss(h, y).backward()
            opt.step()
        """
    )


def test_an_installed_model_may_keep_a_graph_between_backwards_of_one_update():
    INSTALLED.accepts(
        """
        model = vendor.Remembering(3, 3)
        opt = torch.optim.SGD(model.parameters(), lr=0.1)
        for x, y in batches:
            mse_loss(model(x), y).backward(retain_graph=True)
        opt.step()
        """
    )


def test_a_flag_behind_an_installed_model_is_dropped_only_after_review():
    NET.repairs(
        """
          for x, y in batches:
              opt.zero_grad()
        -     mse_loss(model(x), y).backward(retain_graph=True)  # AB009
        +     mse_loss(model(x), y).backward()
              opt.step()
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=False,
        assumes=["`model(x)` keeps no graph from one call to the next"],
    )


def test_retained_losses_that_unread_code_gets_are_no_leak():
    Setting(MODEL.set_up + "import vendor\n", VENDOR).accepts(
        """
        for _ in range(2):
            terms = []
            for x, y in iter(batches):
                loss = mse_loss(model(x), y)
                torch.autograd.grad(loss, model[0].weight, retain_graph=True)
                terms.append(loss)
            opt.zero_grad()
            print(vendor.combine(terms))
            opt.step()
        """
    )


def test_one_entry_for_each_network_is_no_leak():
    DATA.accepts(
        """
        nets = [nn.Linear(3, 3) for _ in range(int(torch.randint(2, 4, ())))]
        for x, y in batches:
            latest = []
            for net in nets:
                opt = torch.optim.SGD(net.parameters(), lr=0.1)
                loss = mse_loss(net(x), y)
                loss.backward()
                opt.step()
                opt.zero_grad()
                latest.append(loss)
        """
    )


def test_a_total_that_is_stored_in_a_list_is_one_leak():
    MODEL.repairs(
        """
          totals = []
          for _ in range(6):
              total = 0
              for x, y in batches:
                  loss = mse_loss(model(x), y)
                  opt.zero_grad()
                  loss.backward()
                  opt.step()
        -         total += loss  # AB008
        +         total += loss.item()
              totals.append(total / 4)
          print(float(totals[-1]))
        """,
        raises=None,
        meant=AS_BEFORE,
        safe=True,
    )


def test_state_whose_entries_are_cut_in_place_by_key_is_not_carried():
    INSTALLED.accepts(
        """
        model = vendor.Keyed(3, 3)
        opt = torch.optim.SGD(model.parameters(), lr=0.1)
        state = {"h": torch.zeros(6, 3)}
        for x, y in batches:
            out, state = model(x, state)
            opt.zero_grad()
            mse_loss(out, y).backward()
            opt.step()
            for key in state.keys():
                state[key].detach_()
        """
    )


def test_a_setting_of_an_installed_optimizer_is_no_write_to_its_weights():
    Setting(MODEL.set_up + "import vendor\n", VENDOR).accepts(
        """
        opt = vendor.Descent(model.parameters(), lr=0.1)
        for group in opt.param_groups:
            group["lr"] = 0.05
        for x, y in batches:
            opt.zero_grad()
            (mse_loss(model(x), y) + sum(p.norm() for p in model.parameters())).backward()
            opt.step()
        """
    )


def test_a_bare_compile_decorator_makes_one_node_of_two_towers():
    program = """
left, right = nn.Linear(3, 3), nn.Linear(3, 3)

@torch.compile
def towers(x):
    return left(x), right(x)

for x, y in batches:
    first, second = towers(x)
    mse_loss(first, y).backward(retain_graph=True)
    mse_loss(second, y).backward()
"""
    assert DATA.findings(program) == []
    assert len(DATA.findings(program.replace("@torch.compile", ""))) == 1
