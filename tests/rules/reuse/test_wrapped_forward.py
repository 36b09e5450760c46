"""A forward among timers, decorators and progress bars, which may or may not be a part of it."""

import textwrap

import pytest

from autofix_backward.engine.apply import best_fix
from tests.harness import checked
from tests.running import assert_same_training
from tests.settings import MODEL

STEPS = MODEL.plus(
    """
    import contextlib, functools, os, time

    spent = []

    def step(loss):
        opt.zero_grad()
        loss.backward()
        opt.step()

    """
)
TWO_BLOCKS = """
  for x, y in batches:
      with around():
          out = model(x)
          step(mse_loss(out, y))
+     out = model(x)
      step(out.abs().mean())  # AB003
"""
FRESH = {"out.abs()": "model(x).abs()"}


def _generator(enter, leave="pass"):
    return f"@contextlib.contextmanager\ndef around():\n    {enter}\n    yield\n    {leave}\n"


def _class(enter, leave):
    return (
        f"class around:\n    def __enter__(self):\n        {enter}\n"
        f"    def __exit__(self, *error):\n        {leave}\n"
    )


def _first_fix(setting, program):
    text = "".join(f"{line[2:]}\n" for line in program.splitlines() if line[:1] != "+")
    with checked({"train.py": setting.set_up + text}) as repairs:
        (finding,) = repairs.findings
    return next(iter(finding.fixes), None)


@pytest.mark.parametrize(
    "context",
    [
        "around = contextlib.nullcontext\n",
        _generator("start = time.time()", "spent.append(time.time() - start)"),
        _class("self.start = time.time()", "print(time.time() >= self.start)"),
    ],
)
def test_a_context_that_only_watches_a_step_is_not_repeated(context):
    STEPS.plus(context).repairs(TWO_BLOCKS, meant=FRESH, safe=True)


@pytest.mark.parametrize(
    "context",
    [
        _generator("torch.manual_seed(0)"),
        _generator("model.eval()", "model.train()"),
        _generator("model[0].requires_grad_(False)", "model[0].requires_grad_(True)"),
        _generator("model[0].bias.requires_grad = False", "model[0].bias.requires_grad = True"),
        _generator("model[1].training = False", "model[1].training = True"),
        _generator("torch.backends.mkldnn.enabled = False", "torch.backends.mkldnn.enabled = True"),
        _generator("hook = model.register_forward_hook(lambda *x: 2 * x[2])", "hook.remove()"),
        _generator("if len(spent) > 9: torch.manual_seed(0)"),
        _generator("with torch.autocast('cpu'):").replace("yield", "    yield"),
        "half = torch.autocast('cpu')\ndef around():\n    return half\n",
        "def around():\n    return torch.autocast('cpu')\n",
        "around = functools.partial(torch.autocast, 'cpu')\n",
        _class("torch.set_default_dtype(torch.half)", "torch.set_default_dtype(torch.float)"),
        _class("pass", "return True"),
        # Which one it is depends on the machine.
        "around = contextlib.nullcontext if os.getenv('FP32') else torch.cpu.amp.autocast\n",
        f"if os.getenv('FP32'):\n{textwrap.indent(_generator('pass'), '    ')}"
        "else:\n    def around():\n        return torch.autocast('cpu')\n",
        "begin = time.time if os.getenv('TIMED') else model.eval\n" + _generator("begin()"),
        "class Plain: pass\nowner = Plain() if os.getenv('PLAIN') else model\n"
        + _generator("owner.training = False"),
    ],
)
def test_a_context_that_may_bear_on_the_forward_is_never_just_left_out(context):
    fix = _first_fix(STEPS.plus(context), TWO_BLOCKS)
    assert not (fix and fix.safe) or any("with around()" in each.text for each in fix.edits)


@pytest.mark.parametrize(
    ("enter", "leave", "forward"),
    [
        ("spent.append(1)", "pass", "model(x) * len(spent)"),
        ("mode['scale'] = 2", "mode['scale'] = 1", "model(x) * mode['scale']"),
    ],
)
def test_what_a_context_sets_counts_where_the_forward_reads_it(enter, leave, forward):
    helper = f"mode = {{}}\ndef run(x):\n    return {forward}\n"
    program = TWO_BLOCKS.replace("model(x)", "run(x)")
    program = program.replace("+     out", "      with around():\n          pass\n+     out")
    fix = _first_fix(STEPS.plus(helper + _generator(enter, leave)), program)
    assert not (fix and fix.safe)


def test_a_context_that_the_caller_chooses_is_repeated():
    STEPS.repairs(
        """
          def train(around=contextlib.nullcontext):
              for x, y in batches:
                  with around():
                      out = model(x)
                      step(mse_loss(out, y))
        +         with around():
        +             out = model(x)
                  step(out.abs().mean())  # AB003

          train()
          train(functools.partial(torch.autocast, "cpu", cache_enabled=False))
        """,
        meant={
            "step(out.abs().mean())": "with around(): z = model(x)\n        step(z.abs().mean())"
        },
        safe=True,
    )


@pytest.mark.parametrize(("changed", "safe"), [("gain", False), ("steps", True)])
@pytest.mark.parametrize(
    "forward",
    [
        "run = lambda x: model(x) * config.gain",
        "run = model\nrun.register_forward_hook(lambda layer, x, out: out * config.gain)",
        "def run(x): return model(x) * getattr(config, 'gain', 1)",
        "def run(x, name='gain'): return model(x) * getattr(config, name)",
        "def gain(): return config.gain\ndef scaled(out): return out * gain()\n"
        "def run(x):\n    if os.getenv('SCALED'): x = scaled(x)\n    return model(x)",
    ],
)
def test_a_setting_counts_however_the_forward_reads_it(forward, changed, safe):
    program = f"""
  for x, y in batches:
      config.gain = 3
      out = run(x)
      step(mse_loss(out, y))
      config.{changed} = 1
      step(out.abs().mean())
"""
    setting = STEPS.plus(f"class Config: pass\nconfig = Config()\n{forward}\n")
    fix = _first_fix(setting, program)
    assert bool(fix and fix.safe) == safe


@pytest.mark.parametrize(("change", "safe"), [("2 * x", True), ("x + torch.randn(3)", False)])
def test_what_a_later_call_gives_the_forward_counts_too(change, safe):
    program = f"""
  def train(prepare):
      for x, y in batches:
          out = model(prepare(x))
          step(mse_loss(out, y))
          step(out.abs().mean())

  train(lambda x: x)
  train(lambda x: {change})
"""
    assert _first_fix(STEPS, program).safe == safe


def test_a_timer_around_nothing_but_the_forward_goes_with_it():
    program = TWO_BLOCKS.replace("    step(mse", "step(mse")
    fix = _first_fix(STEPS.plus(_generator("print(time.time())")), program)
    assert not fix.safe
    assert any("with around()" in each.text for each in fix.edits)


def _decorator(before):
    return STEPS.plus(
        textwrap.dedent(
            f"""
            def wrapped(function):
                @functools.wraps(function)
                def call(*args, **kwargs):
                    {before}
                    return function(*args, **kwargs)
                return call
            """
        )
    )


@pytest.mark.parametrize(("before", "safe"), [("pass", True), ("time.sleep(0)", False)])
def test_a_decorated_forward_is_judged_by_what_its_wrapper_does(before, safe):
    _decorator(before).repairs(
        """
          @wrapped
          def run(x):
              return model(x)

          for x, y in batches:
              out = run(x)
              step(mse_loss(out, y))
        +     out = run(x)
              step(out.abs().mean())  # AB003
        """,
        meant=FRESH,
        safe=safe,
    )


@pytest.mark.parametrize(("then", "safe"), [("", True), ("print(out.shape)", False)])
def test_a_forward_goes_into_a_decorated_closure_and_not_into_its_wrapper(then, safe):
    kept = " " if then else "-"
    _decorator("pass").repairs(
        f"""
          solver = torch.optim.LBFGS(model.parameters(), max_iter=3)
          for x, y in batches:
        {kept}     out = model(x)
              @wrapped
              def closure():
                  solver.zero_grad()
        +         out = model(x)
                  loss = mse_loss(out, y)  # AB003
                  loss.backward()
                  return loss
              solver.step(closure)
              {then or "pass"}
        """,
        meant={"mse_loss(out, y)": "mse_loss(model(x), y)"},
        safe=safe,
    )


def test_one_progress_bar_serves_the_forward_and_the_training():
    STEPS.repairs(
        """
          def shown(items):
              for item in items:
                  yield item

          def propagate(hops):
              layers = [model[0].weight]
              for _ in shown(range(hops)):
                  layers.append(layers[-1].tanh())
              return torch.stack(layers).mean(0)

          for epoch in shown(range(3)):
        -     table = propagate(2)
              for x, _ in shown(torch.utils.data.DataLoader(batches)):
        +         table = propagate(2)
                  step((x @ table.T).square().mean())  # AB003
        """,
        meant={"table.T": "propagate(2).T"},
        safe=True,
    )


CLOSURE = """
solver = torch.optim.LBFGS(model.parameters(), max_iter=3)
for x, y in batches:
    out = model(x)
    {above}
    def closure():
        solver.zero_grad()
        loss = mse_loss(out.float(), y)
        loss.backward()
        return loss
    {call}
"""
HALF = "torch.autocast('cpu', cache_enabled=False)"
CALLERS = STEPS.plus(
    f"""
    def halved(function):
        def call():
            with {HALF}:
                return function()
        return call

    def halved_on_request(function):
        def call():
            if not os.getenv("FP32"):
                with {HALF}:
                    return function()
            return function()
        return call

    def switched(function):
        def call():
            torch.set_autocast_enabled("cpu", True)
            loss = function()
            torch.set_autocast_enabled("cpu", False)
            return loss
        return call

    def timed(function):
        def call():
            start = time.time()
            loss = function()
            spent.append(time.time() - start)
            return loss
        return call

    @torch.no_grad()
    def descend(evaluate):
        with torch.enable_grad():
            evaluate()
        opt.step()
        torch.enable_grad()(evaluate)()
    """
)
SOLVE = "solver.step(closure)"


def _trained_by_safe_fixes(setting, program):
    """The run of the repaired program, if there is a safe fix."""
    with checked({"train.py": setting.set_up + program}) as repairs:
        assert repairs.findings
        done = repairs.apply_all(lambda finding: best_fix(finding, unsafe=False))
        text = done.project.source(done.project.root / "train.py").text
    return setting._run(text, None) if done.applied else None


@pytest.mark.parametrize(
    ("above", "call", "safe"),
    [
        ("@torch.enable_grad()", SOLVE, True),
        ("@timed", SOLVE, True),
        ("", "descend(closure)", True),
        ("", f"with contextlib.nullcontext(): {SOLVE}", True),
        (f"@{HALF}", SOLVE, False),
        ("@halved", SOLVE, False),
        ("@halved_on_request", SOLVE, False),
        ("@switched", SOLVE, False),
        ("", "solver.step(halved(closure))", False),
        ("", f"with {HALF}: {SOLVE}", False),
        ("", f"{SOLVE}\n    with {HALF}: {SOLVE}", False),
        ("", f"if os.getenv('FP32'): {SOLVE}\n    else:\n        with {HALF}: {SOLVE}", False),
        ("", f"if not os.getenv('FP32'): closure = {HALF}(closure)\n    {SOLVE}", False),
        (
            "",
            f"with contextlib.ExitStack() as stack: stack.enter_context({HALF}); {SOLVE}",
            False,
        ),
    ],
)
def test_a_forward_goes_safely_only_into_a_closure_that_runs_in_its_mode(above, call, safe):
    program = CLOSURE.format(above=above, call=call)
    CALLERS.fails(program)
    repaired = _trained_by_safe_fixes(CALLERS, program)
    assert bool(repaired) == safe
    if repaired:
        meant = CALLERS.set_up + program.replace("out.float()", "model(x)")
        assert_same_training(repaired, CALLERS._run(meant, None))


@pytest.mark.parametrize(
    "program",
    [
        f"""
        for x, y in batches:
            out = model(x)
            with {HALF}:
                for _ in range(2):
                    step(mse_loss(out.float(), y))
        """,
        f"""
        @{HALF}
        def fit(out, x, y):
            for _ in range(2):
                step(mse_loss(out.float(), y))

        for x, y in batches:
            out = model(x)
            fit(out, x, y)
        """,
        f"""
        class Fitter:
            @{HALF}
            def __init__(self):
                self.out = model(batches[0][0])

            def fit(self):
                for _, y in batches:
                    step(mse_loss(self.out.float(), y))

        Fitter().fit()
        """,
        # The repeat would get the weights as they were cast before the update.
        """
        for x, y in batches:
            with torch.autocast("cpu"):
                out = model(x)
                step(mse_loss(out.float(), y))
                step(out.abs().mean())
        """,
    ],
)
def test_a_forward_never_safely_enters_or_leaves_a_mode(program):
    STEPS.fails(program)
    assert not _trained_by_safe_fixes(STEPS, textwrap.dedent(program))
