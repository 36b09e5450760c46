"""`autofix run --steps`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project.helpers import write_tree
from tests.runtime.fixes import HEAD, PROGRAMS

HOLDER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = mlp(4, 4), mlp()
        self.parts = [self.body, nn.ReLU()]
    def forward(self, x):
        return self.head(self.parts[0](x))
net = Net()
"""


def loop(setup="opt = sgd(net)", before="opt.zero_grad()", after="", step="opt.step()"):
    return f"""{HEAD}{HOLDER}{setup}
for i, (x, y) in enumerate(zip(X.repeat(2, 1, 1), Y.repeat(2, 1, 1))):
    {before}
    loss = F.mse_loss(net(x), y)
    loss.backward()
    {step}
    {after}
"""


OPT = "opt = sgd(net)\n"
SEEN = {
    "uncleared": (loop(before=""), ["uncleared"]),
    "another-optimizer-is-cleared": (loop(OPT + "o = sgd(mlp())", "o.zero_grad()"), ["uncleared"]),
    "list": (PROGRAMS["unregistered"][0], ["unregistered"]),
    "new-head": (loop(OPT + "net.head = mlp()", "net.zero_grad()"), ["replaced"]),
    "wrong-model": (loop("old = Net()\nopt = sgd(old)"), ["other"]),
    "history": (loop(OPT + "log = []", after="log.append(loss)"), ["growth"]),
    "plain": (loop(), []),
    "cleared-after": (loop(before="", after="net.zero_grad(set_to_none=False)"), []),
    "cleared-by-data": (
        loop(before="", after="[p.grad.data.zero_() for p in net.parameters()]"),
        [],
    ),
    "decayed": (loop(before="", after="[p.grad.mul_(0.5) for p in net.parameters()]"), []),
    "accumulated": (loop(before="", step="if i % 2: opt.step(); opt.zero_grad()"), []),
    "backbone": (loop("opt = sgd(net.head)"), []),
    "added-head": (
        loop(OPT + "net.head = mlp()\nopt.add_param_group({'params': net.head.parameters()})"),
        [],
    ),
    "window": (loop(OPT + "log = []", after="log = [*log[-4:], loss]"), []),
    "iterator-of-weights": (
        loop(before="opt.zero_grad(); torch.autograd.grad(net(x).sum(), net.parameters())"),
        [],
    ),
    "closure": (
        loop(
            "opt = torch.optim.LBFGS(net.parameters(), max_iter=2)\n"
            "def closure():\n"
            "    opt.zero_grad(); loss = net(x).square().mean(); loss.backward(); return loss",
            "opt.step(closure); continue",
        ),
        [],
    ),
    "gan": (
        loop(
            OPT + "D = mlp(1)\nd = sgd(D)",
            "d.zero_grad(); D(net(x).detach()).mean().backward(); d.step(); opt.zero_grad()",
            step="D(net(x)).mean().backward(); opt.step()",
        ),
        [],
    ),
}
RECORD_EACH = """
import json, sys
from pathlib import Path
from autofix_backward.runtime.verifying.records import Setup
from benchmarks import verify
verify.import_torch()
runs = {each.name: verify.record(each, Setup(10)) for each in Path(sys.argv[1]).iterdir()}
seen = {k: r.error or r.broken or [f.cause or f.kind for f in r.faults] for k, r in runs.items()}
print(json.dumps(seen))
"""


def test_faults_are_seen_and_their_lookalikes_are_not(tmp_path):
    write_tree(tmp_path, {f"{name}/train.py": text for name, (text, _) in SEEN.items()})
    command = [sys.executable, "-c", RECORD_EACH, tmp_path]
    found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert found == {name: faults for name, (_, faults) in SEEN.items()}


def test_a_correct_program_stops_cleanly_with_the_numbers_of_python(folder):
    text = loop(
        "import atexit\natexit.register(print, 'saved')\n" + OPT,
        "opt.zero_grad()",
        step="print(loss.item()); opt.step()",
    )
    folder.write("train.py", "import torch\ntorch.manual_seed(0)\n" + text)
    done, plain = folder.run("--steps", "6", "train.py"), folder.python("train.py")
    assert done.stdout.splitlines() == [*plain.stdout.splitlines()[:6], "saved"]
    assert done.returncode == 0
    assert " ".join(done.stderr.split()) == (
        "autofix: stopped after 6 optimizer steps. In the first 4, "
        "no growing graph, uncleared gradient or forgotten weight was found."
    )
    assert not list(folder.scratch.glob("autofix-*"))


def test_a_fault_gets_the_fix_of_its_rule(folder):
    train = folder.write("train.py", PROGRAMS["leak"][0])
    done = folder.run("--steps=4", "--yes", "--unsafe-fixes", "train.py")
    assert "`total` keeps every step's graph alive" in done.stderr
    assert "AB008" in done.stderr
    assert "total += loss\n" not in train.read_text()
    assert done.returncode == 0


@pytest.mark.parametrize("comment", ["", "  # noqa: AB201"])
def test_a_fault_that_reading_misses_is_reported_at_the_step(folder, comment):
    step = f"try: eval('opt.step()'){comment}\n    except: print('swallowed')"
    folder.write("train.py", loop(before="", step=step))
    done = folder.run("--steps=3", "train.py")
    assert ("warning[AB201] the gradient of `Net.body.0.weight`" in done.stderr) == (not comment)
    assert (done.stdout, done.returncode) == ("swallowed\n", 0)


def test_it_says_if_there_was_no_step(folder):
    folder.write("train.py", "raise SystemExit(3)")
    done = folder.run("--steps=3", "train.py")
    assert "no optimizer made a step" in done.stderr
    assert done.returncode == 3
