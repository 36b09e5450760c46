"""`run --format json`."""

from tests.cli.programs import CARRIED, CARRIED_RIGHT
from tests.report.building import read_report
from tests.runtime.conftest import AUTOFIX


def reported(folder, *words):
    done = folder.run("--format", "json", "--output", "out/report.json", *words)
    return done, read_report((folder.path / "out/report.json").read_text())


def test_a_crash_gives_its_evidence_and_the_finding_that_check_gives(folder):
    path = folder.write("train.py", CARRIED.replace("print(error.item())", "print(t)"))
    done, report = reported(folder, "train.py")
    assert (done.returncode, done.stdout, report["applied"]) == (1, "0\n", [])
    evidence = report["evidence"]
    assert evidence["freed"] == evidence["reached"] == [{"path": "train.py", "line": 12}]
    assert (evidence["error"], evidence["carriers"]) == ("freed", ["state"])
    checked = read_report(folder.execute(*AUTOFIX, "check", "--format", "json").stdout)
    [name] = [each["id"] for each in report["findings"]]
    assert [each["id"] for each in checked["findings"]] == [name]

    _, report = reported(folder, "--yes", "train.py")
    assert ([each["id"] for each in report["applied"]], report["findings"]) == ([name], [])
    assert report["evidence"] == evidence and "detach()" in path.read_text()

    path.write_text("import os; os.chdir('..'); print('out'); raise SystemExit(3)")
    done, report = reported(folder, "train.py")
    assert (done.returncode, done.stdout, done.stderr.count("autofix")) == (3, "out\n", 0)
    assert (report["evidence"], report["findings"], report["applied"]) == (None, [], [])


def test_the_first_steps_give_their_faults(folder):
    folder.write("train.py", CARRIED_RIGHT.replace("    optimizer.zero_grad()\n", ""))
    done, report = reported(folder, "--steps", "4", "train.py")
    assert (done.returncode, report["evidence"], report["first_steps"]["steps"]) == (0, None, 4)
    assert "is not cleared" in report["first_steps"]["faults"][0]
    assert [each["code"] for each in report["findings"]] == ["AB201"]
