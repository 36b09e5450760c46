"""What else holds, reads or supplies a value decides whether its repair is safe."""

import textwrap

import pytest

from tests.harness import checked
from tests.rules.cut.test_cut_loss import NO_GRAPH, STEP
from tests.settings import DATA, GAN, MODEL

STREAM = DATA.plus(
    """
    import itertools, random
    from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

    rnn = nn.GRU(3, 3, batch_first=True)
    opt = torch.optim.SGD(rnn.parameters(), lr=0.1)
    X, Y = torch.randn(8, 2, 3), torch.randn(8, 2, 3)
    """
)
UPDATE = "\n    opt.zero_grad()\n    loss.backward()\n    opt.step()\n"


def best_fix(setting, program):
    (finding,) = setting.findings(textwrap.dedent(program))
    return finding.fixes[0]


@pytest.mark.parametrize(
    "loop",
    [
        "for x, y in DataLoader(TensorDataset(X, Y), 4, sampler=SubsetRandomSampler(range(8))):",
        "for x, y in random.sample(batches, len(batches)):",
        "def draw():\n    for rows in torch.randperm(8).split(4):\n        yield X[rows], Y[rows]\n"
        "for x, y in draw():",
        "def draw():\n    rows = torch.randint(8, (4,))\n    return X[rows], Y[rows]\n"
        "for _ in range(9):\n    x, y = draw()",
        "loader = itertools.cycle(DataLoader(TensorDataset(X, Y), 4, shuffle=True))\n"
        "for _ in range(9):\n    x, y = next(loader)",
    ],
)
def test_a_state_is_not_safely_carried_through_batches_that_are_drawn(loop):
    step = "\n    out, h = rnn(x, h)\n    loss = mse_loss(out, y)"
    fix = best_fix(STREAM, f"h = None\n{loop}{step}{UPDATE}")
    assert not (fix.safe and "detach" in fix.title)


def test_a_replayed_result_is_computed_again():
    MODEL.plus("import random\nrandom.seed(0)\n").repairs(
        f"""
          memory = []
          for x, y in batches:
        -     given = model(x)
        +     given = x
              memory.append((given, y))  # AB006
              out, target = random.choice(memory)
        -     loss = mse_loss(out, target)
        +     loss = mse_loss(model(out), target){STEP}""",
        meant={"= model(x)": "= x.clone()", "mse_loss(out,": "mse_loss(model(out),"},
        safe=True,
    )


def test_a_replayed_result_is_not_safely_made_a_constant():
    step = "memory.append((model(x), y))\n    loss = mse_loss(*random.choice(memory))"
    assert not best_fix(
        MODEL, f"import random\nmemory = []\nfor x, y in batches:\n    {step}{UPDATE}"
    ).safe


@pytest.mark.parametrize(
    "hoisted",
    [
        "weights = model.parameters()\npenalty = sum(p.abs().sum() for p in weights)",
        "penalty = first = model[0].weight.abs().sum()",
    ],
)
def test_a_move_that_uses_up_a_walk_or_sets_a_second_name_needs_a_review(hoisted):
    loop = "for x, y in batches:\n    loss = mse_loss(model(x), y) + penalty"
    (finding,) = MODEL.findings(f"{hoisted}\n{loop}{UPDATE}")
    assert not any(fix.safe for fix in finding.fixes)


@pytest.mark.parametrize(
    ("start", "total"),
    [
        ("stats = {}\nstats['loss'] = 0", "stats['loss']"),
        ("stats = [0, 0]\nstats[1] += 1", "stats[0]"),
        ("stats = {'loss': 0}\ndef show(shown=stats): pass\nshow()", "stats['loss']"),
    ],
)
def test_one_entry_starts_again_and_not_its_container(start, total):
    fix = best_fix(
        MODEL,
        f"""{start}
for epoch in range(3):
    for x, y in batches:
        {total} += mse_loss(model(x), y)
    opt.zero_grad()
    {total}.backward()
    opt.step()
""",
    )
    (edit,) = fix.edits
    assert edit.text.strip().replace('"', "'") == f"{total} = 0"


@pytest.mark.parametrize(
    "read",
    [
        "    stats['sum'] = loss.item()",
        "'{loss}'.format(**locals())",
        "    curve.append(loss.item())\nprint(curve[-1] / len(batches))",
    ],
)
def test_a_sum_that_is_read_out_of_sight_may_be_a_total(read):
    loop = "for x, y in batches:\n    loss += mse_loss(model(x), y)"
    assert not best_fix(MODEL, f"stats, curve, loss = {{}}, [], 0\n{loop}{UPDATE}{read}\n").safe


@pytest.mark.parametrize("read", ["outs[i] = out", "print(out * scale)", "print(out - y.numpy())"])
def test_a_cut_may_serve_numpy_without_a_call(read):
    fix = best_fix(
        MODEL,
        f"""
import numpy as np
outs, scale = np.zeros((4, 6, 3)), np.ones(3)
for i, (x, y) in enumerate(batches):
    out = model(x).detach()
    loss = mse_loss(out, y){UPDATE}    {read}
""",
    )
    assert not fix.safe


def test_gradients_stay_off_for_the_export_after_the_last_validation():
    MODEL.repairs(
        f"""
          def validate(x, y):
              torch.set_grad_enabled(False)  # AB304
              return mse_loss(model(x), y).item()

          for x, y in batches:
        +     torch.set_grad_enabled(True)
              loss = mse_loss(model(x), y){STEP}
              validate(x, y)
          print(model(x).numpy().sum())
        """,
        safe=True,
        meant={"torch.set_grad_enabled(False)": "pass", ".numpy()": ".detach().numpy()"},
        raises=NO_GRAPH,
    )


def test_a_backward_for_the_terms_that_are_left_needs_its_cut_too():
    fix = best_fix(
        STREAM,
        """
        h = None
        for epoch in range(2):
            loss = 0
            for i, (x, y) in enumerate(batches):
                out, h = rnn(x, h)
                loss = loss + mse_loss(out, y)
                if i % 2 == 1:
                    loss.backward()
                    opt.step()
                    opt.zero_grad()
                    loss = 0
            loss.backward()
            opt.step()
            opt.zero_grad()
        """,
    )
    assert not fix.safe


@pytest.mark.parametrize("function", ["spectral_norm", "weight_norm"])
@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_computed_weight_is_a_part_of_its_forward(function):
    MODEL.accepts(
        f"""
        nn.utils.{function}(model[0])
        for x, y in batches:
            opt.zero_grad()
            mse_loss(model(x), y).backward(retain_graph=True)
            model[0].weight.abs().sum().backward()
            opt.step()
        """
    )


def test_the_hooks_of_a_step_run():
    MODEL.accepts(
        """
        opt.register_step_pre_hook(lambda *_: out.sum().backward())
        opt.register_step_post_hook(lambda optimizer, *_: optimizer.zero_grad())
        for x, y in batches:
            out = model(x)
            mse_loss(out, y).backward(retain_graph=True)
            opt.step()
        """
    )


@pytest.mark.parametrize(
    ("read", "clear"),
    [("norm()", "norm.cache_clear()"), ("kept.norm", "kept.__dict__.pop('norm', None)")],
)
def test_a_cache_that_each_step_clears(read, clear):
    MODEL.accepts(
        f"""
        import functools
        @functools.cache
        def norm():
            return model[0].weight.norm()
        class Kept:
            @functools.cached_property
            def norm(self):
                return model[0].weight.norm()
        kept = Kept()
        for x, y in batches:
            {clear}
            opt.zero_grad()
            (mse_loss(model(x), y) + {read}).backward()
            opt.step()
        """
    )


def test_a_slice_of_a_sequential_is_a_model():
    fix = best_fix(
        GAN,
        """
        for x, y in batches:
            fake = gen(x)
            disc_opt.zero_grad()
            (disc(fake).mean() - disc(y).mean()).backward()
            disc_opt.step()
            gen_opt.zero_grad()
            mse_loss(disc[:2](fake), disc[:2](y).detach()).backward()
            gen_opt.step()
        """,
    )
    assert fix.title == "detach `fake` in this loss"


def test_a_period_ends_before_the_last_batch():
    MODEL.plus("batches = [(torch.randn(6, 3), torch.randn(6, 3)) for _ in range(5)]\n").repairs(
        """
          for epoch in range(2):
              loss = 0
              for i, (x, y) in enumerate(batches):
                  loss = loss + mse_loss(model(x), y)  # AB001
                  if (i + 1) % 2 == 0 or i == len(batches) - 1:
                      opt.zero_grad()
                      loss.backward()
                      opt.step()
        +             loss = 0
        """,
        meant={"opt.step()": "opt.step(); loss = 0"},
        safe=True,
    )


def test_a_new_leaf_does_not_hide_a_loss_without_weights():
    fix = best_fix(
        MODEL,
        """
        memory = []
        for x, y in batches:
            memory.append((model(x), y))
            for out, target in memory[-2:]:
                opt.zero_grad()
                mse_loss(out, target).backward()
                opt.step()
        """,
    )
    assert not fix.safe


def test_a_slice_of_the_parameters_has_torchs_order():
    DATA.repairs(
        f"""
          body = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
          model = nn.Sequential(body, nn.Linear(3, 3))
          for p in model.parameters():
              p.requires_grad = False  # AB305
          opt = torch.optim.SGD(list(model.parameters())[-2:], lr=0.1)
        + model[1].requires_grad_(True)
          for x, y in batches:
              loss = mse_loss(model(x), y){STEP}""",
        safe=True,
        meant={"opt = ": "model[1].requires_grad_()\nopt = "},
        raises=NO_GRAPH,
    )


@pytest.mark.parametrize(
    ("made", "used"),
    [("def act():\n    return nn.ReLU(inplace=True)", "act()"), ("act = nn.ReLU(True)", "act")],
)
def test_a_layer_stays_in_place_for_another_scripts_skip_connection(made, used):
    start = f"{DATA.set_up}from layers import act\nfirst = nn.Linear(3, 3)\n"
    start += f"opt = torch.optim.SGD(first.parameters())\nrelu = {used}\nfor x, y in batches:\n"
    files = {
        "layers.py": f"from torch import nn\n{made}\n",
        "train.py": f"{start}    loss = mse_loss(relu(first(x).tanh()), y){UPDATE}",
        "other.py": f"{start}    h = first(x)\n    loss = mse_loss(relu(h) + h, y){UPDATE}",
    }
    with checked(files) as repairs:
        (finding,) = repairs.findings
    assert {x.path.name for fix in finding.fixes if fix.safe for x in fix.edits} == {"train.py"}


def test_peers_that_teach_each_other_are_not_safely_summed():
    fix = best_fix(
        DATA,
        """
        nets = nn.Linear(3, 3), nn.Linear(3, 3)
        first, second = (torch.optim.SGD(net.parameters(), lr=0.1) for net in nets)
        for x, y in batches:
            first.zero_grad()
            second.zero_grad()
            a, b = nets[0](x), nets[1](x)
            loss_a = mse_loss(a, y) - (b.softmax(1) * a.log_softmax(1)).mean()
            loss_b = mse_loss(b, y) - (a.softmax(1) * b.log_softmax(1)).mean()
            loss_a.backward()
            loss_b.backward()
            first.step()
            second.step()
        """,
    )
    assert not fix.safe


def test_a_shared_trainer_gets_no_cut_that_only_one_model_has():
    fix = best_fix(
        DATA,
        """
        class Cell(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.v = nn.Linear(3, 3), torch.zeros(6, 3)
            def forward(self, x):
                self.v = 0.8 * self.v + self.fc(x)
                return self.v.tanh()
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(Cell(), Cell())
            def forward(self, x):
                return sum(self.layers(x) for _ in range(3))
        def fit(model):
            opt = torch.optim.SGD(model.parameters(), lr=0.1)
            for x, y in batches:
                opt.zero_grad()
                mse_loss(model(x), y).backward()
                opt.step()
        fit(Net())
        fit(nn.Linear(3, 3))
        """,
    )
    assert "self.layers" in fix.title


def test_a_scale_that_starts_as_a_tensor_is_a_multiplier_too():
    step = "loss = mse_loss(model(x), y)\n    scale = 0.9 * scale + 0.1 * loss"
    step += "\n    loss = loss / scale"
    fix = best_fix(MODEL, f"scale = torch.ones(1)\nfor x, y in batches:\n    {step}{UPDATE}")
    assert fix.title == "detach what `scale` is updated with"


def test_an_average_beside_a_recurrent_state_does_not_excuse_shuffling():
    loop = "for x, y in DataLoader(TensorDataset(X, Y), 4, shuffle=True):\n    out, h = rnn(x, h)"
    step = "\n    mean = 0.5 * mean + out\n    loss = mse_loss(mean, y)"
    findings = STREAM.findings(f"h, mean = None, 0\n{loop}{step}{UPDATE}")
    assert findings
    assert not any(x.safe and "detach `h`" in x.title for each in findings for x in each.fixes)


def test_a_test_of_an_option_agrees_with_the_entry_that_it_picked():
    DATA.accepts(
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--model", default="rnn")
        args = parser.parse_args([])
        class Cell(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.h = nn.GRUCell(3, 3), None
            def forward(self, x):
                self.h = self.cell(x, self.h)
                return self.h
        model = {"rnn": Cell, "linear": lambda: nn.Linear(3, 3)}[args.model]()
        opt = torch.optim.SGD(model.parameters(), lr=0.1)
        for x, y in batches:
            opt.zero_grad()
            mse_loss(model(x), y).backward()
            opt.step()
            if args.model == "rnn":
                model.h = model.h.detach()
        """
    )


@pytest.mark.parametrize(
    "start",
    [
        "model.requires_grad_(False)\nopt = torch.optim.SGD(model[2].parameters(), lr=0.1)\n"
        "forward = model",
        "def forward(x):\n    return model(x).detach()",
        "def validate():\n    torch.set_grad_enabled(False)\n    model(batches[0][0])\n"
        "validate()\nforward = model",
    ],
)
@pytest.mark.parametrize(
    ("use", "refuses"),
    [
        ("copy.deepcopy(out)", True),
        ("copy.deepcopy(out * 2)", True),
        ("torch.clamp(out, 0, 1, out=torch.empty(6, 3))", True),
        ("copy.deepcopy(model.state_dict())", False),
        ("copy.deepcopy(model)", False),
    ],
)
def test_a_result_gets_no_graph_safely_where_a_call_refuses_one(start, use, refuses):
    loop = "for x, y in batches:\n    out = forward(x)\n    loss = mse_loss(out, y)"
    assert best_fix(MODEL, f"import copy\n{start}\n{loop}{UPDATE}    {use}\n").safe != refuses


@pytest.mark.parametrize(("equation", "is_a_view"), [("ij->ji", True), ("ij->j", False)])
def test_an_einsum_that_sums_nothing_sees_a_later_write(equation, is_a_view):
    fix = best_fix(
        MODEL,
        f"""
for x, y in batches:
    h = model(x).sigmoid()
    other = torch.einsum("{equation}", h)
    h.mul_(2)
    loss = mse_loss(h, y) + other.mean(){UPDATE}""",
    )
    assert fix.safe != is_a_view


@pytest.mark.parametrize(
    ("clearing", "always"),
    [
        ("model.zero_grad()", True),
        ("for each in model:\n        each.zero_grad()", True),
        ("def clear():\n        model.zero_grad()\n    clear()", True),
        ("x.sum() > 0 and model.zero_grad()", False),
        ("while x.sum() > 0:\n        model.zero_grad()\n        break", False),
        ("for _ in range(int(x.sum())):\n        model.zero_grad()", False),
        (
            "def clear():\n        if x.sum() > 0:\n            return\n"
            "        model.zero_grad()\n    clear()",
            False,
        ),
    ],
)
def test_a_gradient_is_thrown_away_only_by_a_zeroing_that_always_runs(clearing, always):
    fix = best_fix(
        MODEL,
        f"""
first, second = nn.Linear(3, 3), nn.Linear(3, 3)
opt = torch.optim.SGD([*model.parameters(), *first.parameters(), *second.parameters()], lr=0.1)
for x, y in batches:
    opt.zero_grad()
    h = model(x)
    mse_loss(first(h), y).backward()
    {clearing}
    mse_loss(second(h), x).backward()
    opt.step()
""",
    )
    assert (fix.safe and "detach" in fix.title) == always


@pytest.mark.parametrize("more", ["", " + weigh(model(x).abs().mean())"])
@pytest.mark.parametrize("update", ["loss", "0.9 * self.last + 0.1 * loss"])
def test_the_previous_loss_as_a_scale_may_be_of_the_same_step(more, update):
    fix = best_fix(
        MODEL,
        f"""
class Weigher:
    last = torch.ones(())
    def __call__(self, loss):
        weight = 1 / self.last
        self.last = {update}
        return weight * loss
weigh = Weigher()
for x, y in batches:
    loss = weigh(mse_loss(model(x), y)){more}{UPDATE}""",
    )
    assert fix.safe == (not more)
