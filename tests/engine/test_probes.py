"""A crash that no program explains is looked for in each class, from its message alone."""

import textwrap

import pytest

from autofix_backward.cli.inputs import Inputs
from autofix_backward.engine.verification import Verifier
from autofix_backward.project.workspace import Project
from tests.project.helpers import write_tree
from tests.running import TWICE, run

HEAD = "import torch\nfrom torch import nn\nimport vendor\n"
VENDOR = """
import torch

def load(name):
    return torch.nn.Linear(3, 3)

def split(x):
    y = load("net")(x).tanh()
    return y.sum(), y.mean()
"""
STEPS = """
import torch
from layers import Layer
{}
weight = torch.ones(3, requires_grad=True)
for _ in range(2):
    layer.{}(weight.exp()).sum().backward()
"""


def guessed(folder, files):
    write_tree(folder, files | {"crash.log": f"RuntimeError: Trying to {TWICE}"})
    findings = Inputs([folder], traceback=folder / "crash.log").analyse().result.findings
    assert all(each.assumes and not any(fix.safe for fix in each.fixes) for each in findings)
    return [each.message.partition("`")[2].partition("`")[0] for each in findings]


def crashing(folder, code, driver):
    """The driver and the library are out of sight, once they have shown that it crashes."""
    files = {"layers.py": HEAD + textwrap.dedent(code)}
    write_tree(folder / "real", files | {"vendor.py": VENDOR, "train.py": driver})
    assert TWICE in str(run(folder / "real", "train.py").error)
    return guessed(folder / "seen", files)


@pytest.mark.parametrize(
    "lookup",
    [
        "if key not in self.seen: self.seen[key] = self.compute(x)\n        return self.seen[key]",
        "if self.seen.get(key) is None: self.seen[key] = self.compute(x)\n"
        "        return self.seen.get(key)",
    ],
)
def test_a_memo_in_a_base_class_that_is_no_module(tmp_path, lookup):
    code = f"""
class Layer:
    def __init__(self):
        self.seen = {{}}

    def value(self, x):
        key = (tuple(x.tolist()), 1)
        {lookup}

    def compute(self, x):
        raise NotImplementedError
"""
    driver = STEPS.format("layer = Layer()\nlayer.compute = torch.sin", "value")
    [name] = crashing(tmp_path, code, driver)
    assert name.startswith("self.seen")


def test_a_cache_that_takes_two_options_and_evaluation_mode(tmp_path):
    code = """
        class Layer(nn.Module):
            def __init__(self, fixed, rough):
                super().__init__()
                self.fixed, self.rough, self.scale = fixed, rough, None

            def forward(self, x):
                if self.training:
                    return x * 2
                if self.scale is None:
                    self.scale = self.estimate(x)
                return x / self.scale

            def estimate(self, x):
                if self.fixed:
                    return x.detach().max()
                if self.rough:
                    return x.detach().mean()
                return x.norm()
        """
    driver = STEPS.format("layer = Layer(False, False).eval()", "forward")
    assert crashing(tmp_path, code, driver) == ["self.scale"]


def test_checks_of_arguments_do_not_end_the_search(tmp_path):
    code = """
        class Layer:
            table = None

            def solve(self, x):
                if self.table is None:
                    self.table = x.sin()
                if x.dim() != 1:
                    raise ValueError("a vector")
                grid = x[None] * self.table
                if grid.dim() != 2:
                    raise ValueError("a matrix")
                return grid
        """
    assert crashing(tmp_path, code, STEPS.format("layer = Layer()", "solve")) == ["self.table"]


@pytest.mark.parametrize("scale", ["loaded.bias.exp()", "torch.sigmoid(loaded.bias)"])
def test_a_constructor_computes_with_a_library_s_weight(tmp_path, scale):
    code = f"""
        class Layer(nn.Module):
            def __init__(self, name):
                super().__init__()
                loaded = vendor.load(name)
                self.scale = {scale}
                self.offset = vendor.load(name).bias.numel()

            def forward(self, x):
                return x * self.scale + self.offset
        """
    driver = STEPS.format("layer = Layer('net')", "forward")
    assert crashing(tmp_path, code, driver) == ["self.scale"]


def test_a_constructor_computes_what_an_inherited_method_reads(tmp_path):
    code = """
        class Density:
            def log_prob(self, x):
                return -x / self.variance

        class Layer(Density):
            def __init__(self):
                self.raw = nn.Parameter(torch.ones(3))
                self.variance = self.raw.exp()
        """
    driver = STEPS.format("layer = Layer()", "log_prob")
    assert crashing(tmp_path, code, driver) == ["self.variance"]


def test_the_message_backs_weak_assumptions_in_a_program(tmp_path):
    code = """
        def train(x):
            first, second = vendor.split(x)
            first.backward()
            second.backward()
        """
    assert len(crashing(tmp_path, code, "import torch, layers\nlayers.train(torch.ones(3))")) == 1
    assert not Inputs([tmp_path / "seen"]).analyse().result.findings


def test_a_helper_of_torch_s_without_a_model_passes_the_graph_on(tmp_path):
    code = """
        def train(x):
            code = nn.Linear(3, 3)(x).tanh()
            code.norm().backward()
            torch.utils.data.default_collate([code, code]).sum().backward()
        """
    assert len(crashing(tmp_path, code, "import torch, layers\nlayers.train(torch.ones(3))")) == 1
    assert not Inputs([tmp_path / "seen"]).analyse().result.findings


STATE = """
class Cell{0}(nn.Module):
    h{0} = 1

    def forward(self, x):
        self.h{0} = {1}
        return self.h{0}
"""


def test_only_the_likeliest_are_shown(tmp_path):
    vague = [STATE.format(i, f"vendor.step(x, self.h{i})") for i in range(7)]
    files = {
        "a.py": HEAD + "".join(vague),
        "b.py": HEAD + STATE.format(8, "self.h8 * x"),
        "tests/test_b.py": HEAD + STATE.format(9, "self.h9 * x"),
    }
    names = guessed(tmp_path, files)
    assert len(names) == 5
    assert names[0] == "self.h8"
    assert "self.h9" not in names


def test_a_mistake_with_another_error_does_not_end_the_search(tmp_path):
    other = "w = torch.ones(3, requires_grad=True)\nw.add_(1)\nw.sum().backward()\n"
    files = {"other.py": HEAD + other, "cell.py": HEAD + STATE.format(1, "self.h1 * x")}
    write_tree(tmp_path, files | {"crash.log": f"RuntimeError: Trying to {TWICE}"})
    findings = Inputs([tmp_path], traceback=tmp_path / "crash.log").analyse().result.findings
    assert [each.rule.code for each in findings] == ["AB002", "AB102"]


def test_what_is_cut_or_only_set_is_no_suspect(tmp_path):
    code = """
        class Layer(nn.Module):
            mean = None

            def encode(self, x):
                self.code = x.tanh()
                return self.code

            def forward(self, x):
                if self.mean is None:
                    self.mean = x.mean().detach()
                return x - self.mean + self.code
        """
    assert guessed(tmp_path, {"layers.py": HEAD + textwrap.dedent(code)}) == []


def test_of_like_suspects_the_suppressed_ones_come_last(tmp_path):
    quiet = [STATE.format(i, f"self.h{i} * x  # noqa: AB002") for i in range(5)]
    files = {"a.py": HEAD + "".join(quiet) + STATE.format(8, "self.h8 * x")}
    assert guessed(tmp_path, files) == [f"self.h{i}" for i in (8, 0, 1, 2, 3)]
    analysis = Inputs([tmp_path], traceback=tmp_path / "crash.log").analyse(fixes=False)
    assert [x.suppressed_by for x in analysis.result.findings] == [None, *["noqa"] * 4]


def test_a_helper_stores_what_another_method_reads(tmp_path):
    code = """
        class Layer:
            version = None

            def rebuild(self, x):
                self.version, self.matrix = len(x), x.outer(x)

            def invert(self, x):
                if self.version != len(x):
                    self.rebuild(x)
                return self.matrix @ x
        """
    assert crashing(tmp_path, code, STEPS.format("layer = Layer()", "invert")) == ["self.matrix"]


@pytest.mark.parametrize(
    ("maker", "decorator", "value"),
    [
        ("self.lookup = remembering(function)", "", "self.lookup(x)"),
        ("self.function = function", "@remembering", "self.function(x)"),
    ],
)
def test_a_memo_in_a_closure(tmp_path, maker, decorator, value):
    code = f"""
        def remembering(function):
            table = {{}}

            def answer(*args):
                key = len(args[-1])
                if key not in table:
                    table[key] = function(*args)
                return table[key]

            return answer

        class Layer:
            def __init__(self, function):
                {maker}

            {decorator}
            def error(self, x):
                return {value}.sin()
        """
    [name] = crashing(tmp_path, code, STEPS.format("layer = Layer(torch.cos)", "error"))
    assert name.startswith("table")


@pytest.mark.parametrize(
    ("start", "update"),
    [
        ("self.mean = torch.ones(3)", "accumulate(self.mean, x)"),
        ("self.mean = 1", "setattr(self, 'mean', self.mean * x)"),
        ("self.mean = 1", "self.note(x)"),
        ("self.mean = 1", "remember(self, x)"),
        ("self.mean = 1; self.register_forward_pre_hook(lambda m, x: remember(m, *x))", ""),
    ],
)
def test_each_way_to_leave_a_graph_gets_a_forward_tried(tmp_path, start, update):
    code = f"""
        def accumulate(total, x):
            total += x

        def remember(layer, x):
            layer.mean = layer.mean * x

        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                {start}

            def note(self, x):
                self.mean = self.mean * x

            def forward(self, x):
                {update}
                return x + self.mean
        """
    assert len(crashing(tmp_path, code, STEPS.format("layer = Layer()", "__call__"))) == 1


@pytest.mark.parametrize(("decorator", "call"), [("@property", ""), ("", "()")])
def test_a_constructor_keeps_what_its_argument_computes(tmp_path, decorator, call):
    code = f"""
        class Free(nn.Module):
            {decorator}
            def kernels(self):
                return self.weight

        class Windowed(nn.Module):
            def __init__(self):
                super().__init__()
                self.raw = nn.Parameter(torch.ones(3))

            {decorator}
            def kernels(self):
                return self.raw.sin()

        class Layer(nn.Module):
            def __init__(self, bank):
                super().__init__()
                self.bank = bank
                self.taps = bank.kernels{call}

            def forward(self, x):
                return x * self.taps
        """
    driver = STEPS.format("import layers\nlayer = Layer(layers.Windowed())", "forward")
    assert crashing(tmp_path, code, driver) == ["self.taps"]


OBJECTIVE = """
class {}:
    def penalised(self, model, x):
        loss = model(x).square().sum()
        loss.backward({})
        return loss
"""
BY_NAME = """
import importlib, sys

def build(name):
    return getattr(importlib.import_module("objectives." + name.lower()), name)()

def train(objective, model):
    for _ in range(2):
        cost = objective.penalised(model, torch.ones(3))
        cost.backward()

train(build("".join(sys.argv[1:]) or "Plain"), nn.Linear(3, 3))
"""


def test_each_class_that_a_factory_may_build_is_tried_with_its_caller(tmp_path):
    files = {
        "objectives/kept.py": OBJECTIVE.format("Kept", "retain_graph=True"),
        "objectives/plain.py": OBJECTIVE.format("Plain", ""),
        "train.py": HEAD + BY_NAME,
    }
    write_tree(tmp_path / "real", files | {"vendor.py": VENDOR})
    assert TWICE in str(run(tmp_path / "real", "train.py").error)
    assert len(guessed(tmp_path / "seen", files)) == 1
    assert not Inputs([tmp_path / "seen"]).analyse().result.findings
    del files["objectives/plain.py"]
    assert guessed(tmp_path / "right", files) == []


def test_the_frames_tell_which_file_a_factory_s_model_comes_from(tmp_path):
    model = """
        class Pair:
            def encode(self, x):
                self.code = nn.Linear(3, 3)(x).tanh()

            def update_first(self):
                self.code.sum().backward()

            def update_second(self):
                self.code.norm().backward()
        """
    script = """
        import importlib, os
        model = importlib.import_module(os.environ.get("KIND", "pair").lower()).Pair()
        for x in torch.ones(9, 3):
            model.encode(x)
            model.update_first()
            model.update_second()
        """
    files = {"pair.py": model, "other.py": model, "train.py": script}
    write_tree(
        tmp_path,
        {
            name: "import torch\nfrom torch import nn" + textwrap.dedent(code)
            for name, code in files.items()
        },
    )
    write_tree(tmp_path, {"crash.log": run(tmp_path, "train.py").traceback})
    [finding] = Inputs([tmp_path], traceback=tmp_path / "crash.log").analyse().result.findings
    assert finding.span.path.name == "pair.py"
    assert any(each.text.endswith(" a `Pair`") for each in finding.assumes)
    assert not any(fix.safe for fix in finding.fixes)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(
            """
            class Fitter(nn.Module):
                def forward(self, target):
                    self.guess = torch.zeros(3, requires_grad=True)
                    for _ in range(9):
                        (self.guess - target).norm().backward()
                    return self.guess
            """,
            id="the caller's data",
        ),
        pytest.param(
            """
            def train(model, parser, data):
                options = parser.parse_known()
                for x in data:
                    (model(x) * options.beta).sum().backward()
            """,
            id="options",
        ),
        pytest.param(
            """
            import lightning

            class Net(lightning.LightningModule):
                def train_dataloader(self):
                    return self.make_loader(self.triples)

                def training_step(self, batch):
                    return self.score(batch).sum()
            """,
            id="a loader",
        ),
    ],
)
def test_what_only_the_search_has_given_a_graph_is_no_suspect(tmp_path, code):
    assert guessed(tmp_path, {"layers.py": HEAD + textwrap.dedent(code)}) == []


def test_a_graph_that_is_retained_is_not_freed(tmp_path):
    code = """
        def train(x):
            net = nn.Linear(3, 3)
            opt = torch.optim.SGD(net.parameters(), lr=0.1)
            first, second = vendor.split(net(net(x)))
            first.backward(retain_graph=True)
            opt.step()
            second.backward()
        """
    assert guessed(tmp_path, {"layers.py": HEAD + textwrap.dedent(code)}) == []


KINDS = """
class Layer:
    def __init__(self, options):
        self.options, self.judge = options, nn.Linear(3, 3)

    def judge_step(self, x):
        self.verdict = self.judge(x.detach()).tanh()
        self.verdict.sum().backward()

    def step(self, x):
        self.judge_step(x)
        verdict = self.judge(x)
        if self.options.clipped:
            loss = verdict.clamp(0).sum()
        elif self.options.kind == "plain":
            loss = verdict.sum()
        elif self.options.kind == "square":
            loss = verdict.square().sum()
        elif self.options.kind == "hinge":
            loss = verdict.relu().sum()
        elif self.options.kind == "relative":
            loss = {}.mean()
        else:
            loss = verdict.abs().sum()
        loss.backward()
"""


def test_a_step_is_tried_under_each_of_its_options(tmp_path):
    driver = (
        "import argparse, torch, layers\n"
        "layers.Layer(argparse.Namespace(clipped=False, kind='relative')).step(torch.ones(3))"
    )
    assert crashing(tmp_path, KINDS.format("self.verdict"), driver) == ["self.verdict"]
    assert not Inputs([tmp_path / "seen"]).analyse().result.findings
    assert guessed(tmp_path / "right", {"layers.py": HEAD + KINDS.format("verdict")}) == []


LOOP_INSIDE = """
class Layer(nn.Module):
    def forward(self, y, physics):
        net = nn.Linear(3, 3)
        optimizer = torch.optim.Adam(net.parameters())
        for _ in range(2):
            error = (physics * net(torch.ones(3))).sum()
            optimizer.zero_grad()
            error.backward()
            optimizer.step()
"""


def checked_with_frames(folder):
    frame = f'  File "{folder}/layers.py", line 12, in forward\n    error.backward()\n'
    log = f"Traceback (most recent call last):\n{frame}RuntimeError: Trying to {TWICE}"
    write_tree(folder, {"layers.py": HEAD + LOOP_INSIDE, "crash.log": log})
    return Inputs([folder], traceback=folder / "crash.log").analyse().result


def test_an_input_is_cut_where_it_is_used_as_no_code_in_sight_makes_it(tmp_path):
    result = checked_with_frames(tmp_path)
    [finding] = result.findings
    assert not result.errors
    driver = "import torch, layers\nlayers.Layer()(0, torch.ones(3, requires_grad=True).exp())"
    write_tree(tmp_path, {"vendor.py": "", "train.py": driver})
    assert TWICE in str(run(tmp_path, "train.py").error)
    repaired = Project(tmp_path).with_edits(finding.fixes[0].edits).source(tmp_path / "layers.py")
    write_tree(tmp_path, {"layers.py": repaired.data})
    assert not run(tmp_path, "train.py").error


def test_a_guess_whose_repair_fails_is_shown_with_that_error(tmp_path, monkeypatch):
    monkeypatch.setattr(Verifier, "fixes", lambda *_: 1 / 0)
    result = checked_with_frames(tmp_path)
    assert [each.fixes for each in result.findings] == [()]
    [error] = result.errors
    assert error.message.startswith("internal error (ZeroDivisionError")
