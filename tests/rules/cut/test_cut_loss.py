import json
import subprocess
import sys

import pytest

from tests.harness import checked
from tests.running import run
from tests.settings import DATA, MODEL

NO_GRAPH = "does not require grad"
STEP = """
              opt.zero_grad()
              loss.backward()
              opt.step()
"""


@pytest.mark.parametrize(
    ("cut", "whole"),
    [
        ("mse_loss(model(x).detach(), y)", "mse_loss(model(x), y)"),
        ("mse_loss(model(x).data, y)", "mse_loss(model(x), y)"),
        ("torch.tensor(mse_loss(model(x), y).item())", "mse_loss(model(x), y)"),
        ("2 * torch.tensor(float(model(x).sum() - 1))", "2 * (model(x).sum() - 1)"),
        ("torch.from_numpy(model(x).detach().numpy()).mean()", "model(x).mean()"),
        ("torch.autograd.Variable(model(x)).mean()", "model(x).mean()"),
        (
            "torch.Tensor([mse_loss(model(a), y[0]).item() for a in x]).mean()",
            "torch.stack([mse_loss(model(a), y[0]) for a in x]).mean()",
        ),
        (
            "torch.tensor([model(x).sum(), model(y).mean()], dtype=x.dtype).sum()",
            "torch.stack([model(x).sum(), model(y).mean()]).to(dtype=x.dtype).sum()",
        ),
    ],
)
def test_one_cut_is_taken_out(cut, whole):
    MODEL.repairs(
        f"""
          for x, y in batches:
        -     loss = {cut}  # AB301
        +     loss = {whole}{STEP}""",
        safe=True,
        meant={cut: f"1 * ({whole})"},
        raises=NO_GRAPH,
    )


def test_a_sum_of_numbers_stays_a_number_for_its_log():
    MODEL.repairs(
        f"""
          for x, y in batches:
              total = 0
              for a, b in zip(x, y):
        -         total += mse_loss(model(a), b).item()  # AB301
        -     print(total)
        -     loss = torch.tensor(total)
        +         total += mse_loss(model(a), b)
        +     print(float(total))
        +     loss = total{STEP}""",
        safe=True,
        meant={
            ".item()": "",
            "print(total)": "print(total.item())",
            "torch.tensor(total)": "total",
        },
        raises=NO_GRAPH,
    )


def test_only_the_prediction_leaves_a_block_without_gradients():
    MODEL.repairs(
        f"""
          teacher = nn.Linear(3, 3)
          for x, y in batches:
        +     out = model(x)
              with torch.no_grad():  # AB301
        -         out = model(x)
                  target = teacher(x)
        -         loss = mse_loss(out, target)
        +     loss = mse_loss(out, target){STEP}""",
        safe=True,
        meant={"torch.no_grad()": "torch.enable_grad()", "teacher(x)": "teacher(x).detach()"},
        raises=NO_GRAPH,
    )


def test_a_block_around_the_whole_step_goes():
    MODEL.repairs(
        """
        - with torch.no_grad():  # AB301
        -     for x, y in batches:
        -         opt.zero_grad()
        -         mse_loss(model(x), y).backward()
        -         opt.step()
        + for x, y in batches:
        +     opt.zero_grad()
        +     mse_loss(model(x), y).backward()
        +     opt.step()
        """,
        safe=True,
        meant={"no_grad": "enable_grad"},
        raises=NO_GRAPH,
    )


@pytest.mark.parametrize(("use", "safe"), [("pass", True), ("predict(x).numpy()", False)])
def test_a_decorator_goes_safely_only_if_no_other_caller_needs_it(use, safe):
    MODEL.repairs(
        f"""
        - @torch.no_grad()  # AB301
          def predict(x):
              return model(x)
          for x, y in batches:
              loss = mse_loss(predict(x), y){STEP}
          if len(batches) > torch.rand(()) + 5:
              {use}
        """,
        safe=safe,
        meant={"no_grad": "enable_grad"},
        raises=NO_GRAPH,
    )


def test_of_two_cuts_the_target_keeps_its_own():
    MODEL.repairs(
        f"""
          for x, y in batches:
              target = y + model(y).detach()
        -     loss = mse_loss(model(x).detach(), target)  # AB301
        +     loss = mse_loss(model(x), target){STEP}""",
        safe=False,
        meant={"model(x).detach()": "model(x) * 1"},
        raises=NO_GRAPH,
    )


def test_two_cuts_that_look_alike_need_the_author():
    MODEL.repairs(
        f"""
          for x, y in batches:
        -     out = model(x).detach()  # AB301
        +     out = model(x)
              target = model(y).detach()
              loss = (out - target).square().mean(){STEP}""",
        safe=False,
        meant={"model(x).detach()": "model(x) * 1"},
        raises=NO_GRAPH,
    )


def test_a_cut_that_an_export_needs_is_not_safe_to_remove():
    MODEL.repairs(
        """
          for x, y in batches:
        -     out = model(x).detach()  # AB301
        +     out = model(x)
              print(out.tolist(), torch.equal(out, y))
              opt.zero_grad()
              mse_loss(out, y).backward()
              opt.step()
          if torch.rand(()) > 2:
              out.numpy()
        """,
        safe=False,
        meant={"model(x).detach()": "model(x) * 1"},
        raises=NO_GRAPH,
    )


@pytest.mark.parametrize(
    "out",
    [
        "model(x).argmax(1).float()",
        "torch.max(model(x), 1)[1].float()",
        "(model(x)[:, 0] > 0).float()",
        "torch.tensor(numpy.abs(model(x).detach().numpy()))[:, 0]",
    ],
)
def test_what_has_no_derivative_gets_advice(out):
    MODEL.advises(
        f"""
          import numpy
          for x, y in batches:
              loss = mse_loss({out}, y[:, 0])  # AB301{STEP}""",
        raises=NO_GRAPH,
    )


def test_a_weight_that_is_rebound_by_its_update_is_a_leaf_again():
    DATA.repairs(
        """
          w = torch.randn(3, 3, requires_grad=True)
          for x, y in batches:
              loss = mse_loss(x @ w, y)
              loss.backward()
              with torch.no_grad():  # AB301
        -         w = w - 0.1 * w.grad
        +         w = (w - 0.1 * w.grad).requires_grad_()
              print(loss.item())
        """,
        safe=True,
        meant={"w = w - 0.1 * w.grad": "w = nn.Parameter(w - 0.1 * w.grad)"},
        raises=NO_GRAPH,
    )


@pytest.mark.parametrize(
    "program",
    [
        """
        import sys
        def run(mode):
            for x, y in batches:
                loss = mse_loss(model(x), y)
                if mode == "train":
                    opt.zero_grad()
                    loss.backward()
                    opt.step()
        with torch.no_grad():
            run(sys.argv[0])
        """,
        """
        import sys
        for x, y in batches:
            out = model(x)
            if "--dry" in sys.argv:
                out = out.detach()
            opt.zero_grad()
            mse_loss(out, y).backward()
            opt.step()
        """,
        """
        for phase in ("train", "val"):
            for x, y in batches:
                with torch.set_grad_enabled(phase == "train"):
                    loss = mse_loss(model(x), y)
                if loss.requires_grad:
                    opt.zero_grad()
                    loss.backward()
                    opt.step()
        """,
    ],
)
def test_a_cut_that_depends_on_an_option_is_quiet(program):
    MODEL.accepts(program)


@pytest.mark.parametrize(
    ("cut", "loss"),
    [
        ("model(value).detach()", "mse_loss(helper(x), helper(y))"),
        ("model(value).detach()", "(helper(x) - helper(y)).square().mean()"),
        ("torch.tensor(value)", "mse_loss(helper(model(x)), y); helper([1.0])"),
        ("torch.tensor(value)", "helper(model(x)).add_(1).mean()"),
        (
            "value.item()",
            "torch.stack([torch.tensor(helper(model(x).sum()))]).sum(); print(helper(x.sum()))",
        ),
    ],
)
def test_a_helper_that_serves_something_else_is_not_safe_to_change(cut, loss):
    program = f"def helper(value):\n    return {cut}\nfor x, y in batches:\n    loss = {loss}\n"
    with checked(
        {"train.py": MODEL.set_up + program + "    loss.backward(); opt.step(); opt.zero_grad()\n"}
    ) as repairs:
        (finding,) = repairs.findings
        assert (finding.rule.code, [fix.safe for fix in finding.fixes]) == ("AB301", [False])


def test_a_matrix_that_is_written_out_is_stacked_row_by_row():
    DATA.repairs(
        f"""
          a = torch.tensor(0.3, requires_grad=True)
          opt = torch.optim.SGD([a], lr=0.1)
          for x, y in batches:
        -     turn = torch.tensor([[a, -a], [a, 1]])  # AB301
        +     turn = torch.stack([torch.stack([a, -a]), torch.stack([a, torch.full_like(a, 1)])])
              loss = mse_loss(x[:, :2] @ turn, y[:, :2]){STEP}""",
        safe=True,
        meant={"torch.tensor([[a, -a], [a, 1]])": "torch.stack([a, -a, a, a**0]).view(2, 2)"},
        raises=NO_GRAPH,
    )


def test_the_backward_counts_as_reached_and_a_traceback_selects_it(tmp_path):
    step = "mse_loss(model(x).data, y).backward(); opt.step(); opt.zero_grad()"
    program = f"for x, y in batches:\n    {step}\n"
    (tmp_path / "train.py").write_text(MODEL.set_up + program)
    (tmp_path / "log").write_text(run(tmp_path).traceback)
    for options in ([], ["--traceback", "log"]):
        command = [sys.executable, "-m", "autofix_backward", "check", "--format=json", *options]
        report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
        assert [each["code"] for each in report["findings"]] == ["AB301"]
        assert not report["unreached"]


def test_rows_that_were_lists_are_stacked_as_they_are():
    MODEL.repairs(
        """
          for x, y in batches:
        -     scores = torch.tensor([model(row).tolist() for row in x])  # AB301
        +     scores = torch.stack([model(row) for row in x])
              opt.zero_grad()
              (scores - y).square().mean().backward()
              opt.step()
        """,
        meant={"torch.tensor([model(row).tolist() for row in x])": "model(x)"},
        raises=NO_GRAPH,
        safe=True,
    )


def test_stacked_entries_keep_their_shape_for_a_criterion():
    MODEL.repairs(
        """
          for x, y in batches:
        -     scores = torch.tensor([model(row)[:1] for row in x])  # AB301
        +     scores = torch.stack([model(row)[:1] for row in x]).flatten()
              opt.zero_grad()
              mse_loss(scores, y[:, 0]).backward()
              opt.step()
        """,
        meant={"torch.tensor([model": "torch.cat([model"},
        raises=NO_GRAPH,
        safe=True,
    )


def test_a_number_that_a_closure_reads_needs_a_review():
    (finding,) = MODEL.findings(
        """
def report():
    print(round(value, 3))

for x, y in batches:
    value = mse_loss(model(x), y).item()
    report()
    opt.zero_grad()
    torch.tensor(value).backward()
    opt.step()
"""
    )
    assert [fix.safe for fix in finding.fixes] == [False]


@pytest.mark.parametrize("flag", ["", ", retain_graph=True"])
def test_a_loss_of_a_derivative_alone(flag):
    MODEL.repairs(
        f"""
          for x, y in batches:
              x.requires_grad_()
        -     (force,) = torch.autograd.grad(model(x).sum(), x{flag})  # AB301
        +     (force,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
              loss = mse_loss(force, y){STEP}""",
        safe=False,
        meant={f"x{flag})\n    loss": "[x], create_graph=True)\n    loss"},
        raises=NO_GRAPH,
    )
