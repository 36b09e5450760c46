import json
from dataclasses import replace
from unittest.mock import ANY

from autofix_backward.findings import FileError, Finding, Fix
from autofix_backward.project.syntax import split_lines
from autofix_backward.report.records import as_github, as_gitlab
from autofix_backward.report.sarif import as_sarif
from tests.report.building import LOOP, RULE, File, notebook, summed_loss


def sarif_run(findings, file, errors=()):
    return json.loads(as_sarif(findings, errors, file.places))["runs"][0]


def test_json_has_the_promised_fields(tmp_path):
    file = File(tmp_path, "src/train.py", LOOP)
    finding = summed_loss(file)
    finding = replace(finding, trace=finding.trace[1:])
    errors = [FileError(tmp_path / "old.py", "cannot be parsed")]

    def place(line, column, end):
        at = {"line": line, "column": column, "end_line": line, "end_column": end}
        return {"path": "src/train.py", "cell": None, **at}

    fix = {"title": "start afresh", "meaning": "Each batch stands alone.", "safe": True}
    assert file.report([finding], errors) == {
        "version": 1,
        "warnings": [],
        "unreached": [],
        "findings": [
            {
                "id": ANY,
                **place(6, 9, 13),
                "code": "AB001",
                "rule": "accumulated-loss",
                "severity": "error",
                "message": "`loss` still holds the last graph",
                "assumes": [],
                "suppressed_by": None,
                "advice": None,
                "trace": [{**place(8, 9, 24), "message": "frees it"}],
                "fixes": [
                    {**fix, "unsafe_because": None, "edits": [{**place(6, 14, 16), "text": "="}]}
                ],
            }
        ],
        "errors": [{"path": "old.py", "message": "cannot be parsed"}],
    }


def test_json_edits_apply_to_their_cells_own_text(tmp_path):
    file = File(tmp_path, "a.ipynb", notebook("a = 1", "for x in d:\n    f(h)", "b = 2"))
    fix = Fix("cut", "m", (file.edit("", "    h = cut(h)\n", after="f(h)\n"),), None)
    finding = Finding(RULE, file.span("f(h)"), "m", "l", fixes=(fix,))
    [record] = file.report([finding])["findings"]
    [edit] = record["fixes"][0]["edits"]
    assert (record["cell"], record["line"], record["column"]) == (3, 2, 5)
    assert (edit["cell"], edit["line"], edit["column"]) == (3, 2, 9)
    assert edit["text"] == "\n    h = cut(h)"


def test_an_annotation_is_one_line_whatever_the_text(tmp_path):
    file = File(tmp_path, "a,b:c%.py", "BAD = 1\n")
    finding = Finding(RULE, file.span("BAD"), "100%\n::stop-commands::x", "l", advice="cut")
    assert as_github([finding], [FileError(file.path, "bad")], file.places) == (
        "::error title=autofix%3A AB001 accumulated-loss,file=a%2Cb%3Ac%25.py,"
        "line=1,endLine=1,col=1,endColumn=4::100%25\\n::stop-commands::x%0Ahelp: cut\n"
        "::error title=autofix%3A not checked,file=a%2Cb%3Ac%25.py::bad\n"
    )


def issues(folder, code, name="a.py"):
    file = File(folder, name, code)
    spans = [file.span("BAD", after=text) for text in prefixes(file)]
    findings = [Finding(RULE, span, f"see line {span.line}", "l") for span in spans]
    return json.loads(as_gitlab(findings, file.places))


def prefixes(file):
    pieces = file.source.text.split("BAD")
    return ["BAD".join(pieces[:n]) for n in range(1, len(pieces))]


def test_fingerprints_are_unique_and_survive_added_lines(tmp_path):
    code = "def f():\n    BAD\n    BAD\n"
    before = [issue["fingerprint"] for issue in issues(tmp_path, code)]
    moved = "def g():\n    BAD\n\n" + code.replace("f():", "f(x):\n  if x:")
    after = [issue["fingerprint"] for issue in issues(tmp_path, moved)]
    assert len(set(after)) == 3
    assert after[1:] == before


def test_a_notebook_is_annotated_on_the_line_of_its_json(tmp_path):
    text = notebook("a = 1", 'b = 2\nc = "é" + BAD')
    [issue] = issues(tmp_path, text, "a.ipynb")
    assert "BAD" in text.splitlines()[issue["location"]["lines"]["begin"] - 1]
    assert issue["description"].startswith("AB001: cell 3, line 2: ")
    assert (issue["check_name"], issue["severity"]) == ("AB001", "major")


def test_sarif_keeps_githubs_rules(tmp_path):
    file = File(tmp_path, "my src/träin.py", LOOP)
    log = json.loads(as_sarif([summed_loss(file)], [], file.places))
    [run] = log["runs"]
    [result] = run["results"]
    assert (log["version"], run["columnKind"]) == ("2.1.0", "unicodeCodePoints")
    assert "sarif-2.1.0" in log["$schema"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    assert result["ruleId"] in rules
    for rule in rules.values():
        assert rule["shortDescription"]["text"] and rule["help"]["text"]
        assert 0 < len(rule["fullDescription"]["text"]) <= 1000
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20src/tr%C3%A4in.py"},
        "region": {"startLine": 6, "startColumn": 9, "endLine": 6, "endColumn": 13},
    }
    [finding] = file.report([summed_loss(file)])["findings"]
    assert result["partialFingerprints"] == {"autofixId/v1": finding["id"]}
    flow = result["codeFlows"][0]["threadFlows"][0]["locations"]
    assert [step["location"]["message"]["text"] for step in flow] == ["makes the graph", "frees it"]


def test_sarif_has_no_link_or_placeholder_from_the_users_code(tmp_path):
    file = File(tmp_path, "a.py", LOOP)
    run = sarif_run([summed_loss(file, message="`f[0](1)` {0}")], file, [FileError(file.path, "x")])
    assert run["results"][0]["message"]["text"] == r"`f\[0\](1)` {{0}}"
    assert run["invocations"][0]["executionSuccessful"] is False


def test_a_sarif_fix_applies_to_the_stored_file(tmp_path):
    for name, text in [("a.py", LOOP), ("a.ipynb", notebook(LOOP))]:
        file = File(tmp_path, name, text)
        finding = summed_loss(file)
        [change] = sarif_run([finding], file)["results"][0]["fixes"][0]["artifactChanges"]
        [replacement] = change["replacements"]
        region, lines = replacement["deletedRegion"], split_lines(text)
        start, end = (
            len("".join(lines[: region[f"{side}Line"] - 1])) + region[f"{side}Column"] - 1
            for side in ("start", "end")
        )
        fixed = text[:start] + replacement["insertedContent"]["text"] + text[end:]
        assert fixed.encode() == file.source.edited(finding.fixes[0].edits).data


def test_sarif_regions_in_a_notebook_hold_the_spans_text(tmp_path):
    for indent in (1, None):
        text = notebook("s = 'é'", LOOP, indent=indent, ensure_ascii=True)
        file = File(tmp_path, "a.ipynb", text)
        [flow] = sarif_run([summed_loss(file)], file)["results"][0]["codeFlows"][0]["threadFlows"]
        regions = [step["location"]["physicalLocation"]["region"] for step in flow["locations"]]
        lines = text.splitlines()
        held = [
            lines[r["startLine"] - 1][r["startColumn"] - 1 : r["endColumn"] - 1] for r in regions
        ]
        assert held == ["criterion(model(x), y)", "loss.backward()"]
