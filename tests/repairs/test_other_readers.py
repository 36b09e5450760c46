"""What else holds, reads or supplies a value decides whether its repair is safe."""

import textwrap

import pytest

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


@pytest.mark.parametrize("read", ["    stats['sum'] = loss.item()", "'{loss}'.format(**locals())"])
def test_a_sum_that_is_read_out_of_sight_may_be_a_total(read):
    loop = "for x, y in batches:\n    loss += mse_loss(model(x), y)"
    assert not best_fix(MODEL, f"stats, loss = {{}}, 0\n{loop}{UPDATE}{read}\n").safe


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
