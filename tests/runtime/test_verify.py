"""`autofix run --verify`."""

import ast
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from autofix_backward.runtime.verifying.kinds import intent_of
from tests.project.helpers import write_tree
from tests.runtime.conftest import AUTOFIX
from tests.runtime.fixes import HEAD, PROGRAMS, lay_out

STREAM = PROGRAMS["stream"][0]


def test_it_rejects_each_wrong_fix_and_no_right_one(tmp_path):
    for name in PROGRAMS:
        lay_out(tmp_path, name)
    command = [sys.executable, "-m", "benchmarks.verify", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    right, wrong = (sum(len(f[side]) for _, f in PROGRAMS.values()) for side in ("right", "wrong"))
    verdict = f"it rejects {wrong} of {wrong} wrong and 0 of {right} right fixes."
    assert done.stdout.count(verdict) == 2, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("f(h)", "f(h)\nif h is not None: h = h.detach()", {"detach"}),
        ("f(h)", "f(h)\nh = None", {"reset"}),
        ("loss += f(x)", "loss = f(x)", {"reset"}),
        ("h += f(x)", "h = h + f(x)", {"out-of-place"}),
        ("a.backward()", "a.backward(retain_graph=True)", {"retain"}),
        ("a = f(x)", "with no_grad():\n a = f(x)", {"constant"}),
        ("a = f(x)\nfor x in X: g(a)", "a = f(x)\nfor x in X:\n g(a)\n a = f(x)", {"recompute"}),
        ("g(a)", "g(2 * a)", {"other"}),
    ],
)
def test_the_kind_is_read_from_the_edit(before, after, kinds):
    assert intent_of([(ast.parse(before), ast.parse(after))]).kinds == kinds


def test_it_says_what_it_compared_and_passes_the_arguments_on(folder):
    train = folder.write("train.py", "import sys\nassert sys.argv[1:] == ['--yes', '3']\n" + STREAM)
    done = folder.run("--verify", "--yes", "--unsafe-fixes", "train.py", "--yes", "3")
    said = " ".join(done.stderr.split())
    assert said.index("is not undone") < said.index("running the original")
    assert "compared: the same gradients for 1 step before the crash; for 4 steps more" in said
    assert "all 6 parameters train" in said
    assert "does not seed torch" in said
    assert "h = h.detach()" in train.read_text()
    assert done.returncode == 1
    assert not list(folder.scratch.glob("autofix-*"))


def test_a_wrong_hand_edit_is_taken_back(folder):
    train = folder.write("train.py", STREAM)
    editor = folder.write("editor.sh", "sed -i 's/h = h.detach()/h = h.detach() * 2/' \"$1\"")
    command = [*AUTOFIX[1:], "run", "--python", sys.executable, "--verify", "train.py"]
    environment = folder.environment | {"VISUAL": f"sh '{editor}'", "NO_COLOR": "1"}
    child = pexpect.spawn(
        AUTOFIX[0], command, cwd=folder.path, env=environment, timeout=200, dimensions=(50, 200)
    )
    for key in "ey":
        child.expect("Apply this fix")
        child.sendline(key)
    child.expect("gets another gradient in step 2, so the fix is taken back")
    child.expect("Apply this fix")
    child.sendline("q")
    child.expect(pexpect.EOF)
    assert train.read_text() == STREAM


def test_what_no_seed_makes_repeatable_is_skipped(tmp_path):
    noisy = STREAM.replace(HEAD, HEAD + "torch.seed()\n")
    fixed = noisy.replace("opt.step()", "opt.step()\n    h = h.detach()")
    write_tree(tmp_path, {"before/train.py": noisy, "right-1/train.py": fixed})
    command = [sys.executable, "-m", "benchmarks.verify", "--verbose", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert "SKIPPED the gradients from step 1 on: two runs of the original differ" in done.stdout
    assert "same gradients" not in done.stdout
    assert done.returncode == 0


def test_it_cannot_go_with_a_dry_run(folder):
    folder.write("train.py", "print('ran')")
    done = folder.run("--verify", "--dry-run", "train.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot go with --dry-run" in done.stderr
