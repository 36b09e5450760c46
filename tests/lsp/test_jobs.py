"""A worker's jobs, run in this process."""

from autofix_backward.lsp.jobs import Jobs
from autofix_backward.lsp.records import EditorProgram
from autofix_backward.queries.run import Explorer
from tests.lsp.programs import SUMMED


def test_a_script_gets_no_first_look_while_it_has_a_finding(tmp_path, monkeypatch):
    jobs, path, run, looks = Jobs(), tmp_path / "train.py", Explorer.run, []

    def noted(*args, summarises, **options):
        looks.append(summarises)
        return run(*args, summarises=summarises, **options)

    def check(text):
        looks.clear()
        report = jobs.check(EditorProgram((path,), {path: text}, tmp_path), fixes=False)
        return report.markers, any(looks)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Explorer, "run", noted)
    (marker,), had_first_look = check(SUMMED)
    assert had_first_look
    assert check(SUMMED + "print(") == ((), False)
    assert check(SUMMED) == ((marker,), False)
    clean = SUMMED.replace("loss +=", "loss =")
    assert [check(clean), check(clean)] == [((), False), ((), True)]
