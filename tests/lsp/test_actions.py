import pytest
from lsprotocol import types
from pytest_lsp import client_capabilities

from tests.lsp.editor import applied_by_command, preferred
from tests.lsp.programs import CARRIED, MODEL, SUMMED, TRAIN_MEMORY, TWO_STEP, line_of

pytestmark = pytest.mark.asyncio


async def test_a_quick_fix_gives_the_bytes_of_apply_and_retypes_little(editor, tmp_path):
    await editor.start()
    files = {"summed.py": SUMMED, "carried.py": CARRIED, "two_step.py": TWO_STEP}
    expected = applied_by_command(tmp_path / "command", files)
    for name, text in files.items():
        uri = editor.open(name, text)
        action = preferred(await editor.actions(uri))
        assert action.kind == "quickfix"
        assert list(action.diagnostics) == await editor.diagnostics(uri)
        assert editor.result(action) == {uri: expected[name]}
        (change,) = action.edit.document_changes
        assert sum(len(editor.covered(uri, edit.range)) for edit in change.edits) < 80


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_columns_with_emoji_crlf_and_odd_line_separators(editor, tmp_path, encoding):
    await editor.start(encoding=encoding)
    plain = editor.open("plain.py", SUMMED)
    text = SUMMED.replace("loss += ", '_ = "é😀"; loss += ').replace("mean loss", "😀 mean loss")
    text = "\ufeff# \u2028 \x85\n\f\n" + text.replace("\n", "\r\n")
    uri = editor.open("train.py", text)
    ((diagnostic,), (model,)) = await editor.diagnostics(uri), await editor.diagnostics(plain)
    assert editor.covered(uri, diagnostic.range) == editor.covered(plain, model.range)
    expected = applied_by_command(tmp_path / "command", {"train.py": text})["train.py"]
    assert editor.result(preferred(await editor.actions(uri))) == {uri: expected}


async def test_two_meanings_are_both_offered_and_fix_all_takes_neither(editor, tmp_path):
    await editor.start()
    files = {"model.py": MODEL, "train.py": TRAIN_MEMORY}
    uris = {name: editor.write(name, text) for name, text in files.items()}
    model = editor.open("model.py", MODEL)
    assert await editor.codes(model) == ["AB002"]
    best, other, suppress = await editor.actions(model)
    assert [bool(action.is_preferred) for action in (best, other, suppress)] == [True, False, False]
    assert editor.result(best) != editor.result(other)

    expected = applied_by_command(tmp_path / "command", files)
    changed = {uris[name]: text for name, text in expected.items() if text != files[name]}
    assert uris["train.py"] in changed, "the repair should edit a file that is not open"
    assert editor.result(best) == changed
    assert await editor.actions(model, ["source.fixAll"]) == []


async def test_suppressing_silences_the_line(editor):
    capabilities = client_capabilities("visual-studio-code")
    capabilities.workspace.workspace_edit = None
    await editor.start(capabilities)
    uri = editor.open("train.py", SUMMED)
    in_the_indent = types.Position(line_of(SUMMED, "loss +="), 0)
    actions = await editor.actions(uri, ["quickfix"], types.Range(in_the_indent, in_the_indent))
    assert actions[-1].title == "Suppress AB001 on this line"
    assert actions[-1].edit.document_changes is None
    suppressed = editor.result(actions[-1])[uri]
    assert suppressed == SUMMED.replace("model(x), y)", "model(x), y)  # noqa: AB001")
    editor.type(uri, suppressed)
    assert await editor.codes(uri) == []


@pytest.mark.parametrize("workspace", [True, False])
async def test_documents_that_are_not_files_are_checked_and_repaired(editor, workspace):
    await editor.start(workspace=workspace)
    editor.write("model.py", MODEL)
    local = editor.open("train.py", SUMMED)
    repaired = editor.result(preferred(await editor.actions(local)))[local]
    for uri in (
        "vscode-vfs://github/owner/repo/my%20train.py",
        "vscode-vfs://other/owner/repo/my%20train.py",
        f"vscode-vfs://github/owner/repo/my%20train.py?{'ref' * 200}",
        f"scp://host/../..{editor.root.as_uri().removeprefix('file://')}/train.py",
        "inmemory://1",
    ):
        editor.open(uri, SUMMED)
        (diagnostic,) = await editor.diagnostics(uri)
        assert {step.location.uri for step in diagnostic.related_information} == {uri}
        assert editor.result(preferred(await editor.actions(uri))) == {uri: repaired}
    assert await editor.codes(local) == ["AB001"]
    # The local `model.py` is not the one that it imports.
    assert await editor.codes(editor.open("vscode-vfs://github/train.py", TRAIN_MEMORY)) == []
    assert editor.client.log_messages == []


async def test_no_action_is_offered_away_from_a_finding(editor):
    await editor.start()
    top = types.Position(0, 0)
    assert await editor.actions(editor.open("a.py", SUMMED), where=types.Range(top, top)) == []
    assert await editor.actions((editor.root / "closed.py").as_uri()) == []


async def test_fix_all_composes_fixes_under_each_name_for_it(editor, tmp_path):
    await editor.start()
    text = SUMMED + SUMMED.replace("loss", "error")
    expected = applied_by_command(tmp_path / "command", {"train.py": text})["train.py"]
    uri = editor.open("train.py", text)
    assert await editor.codes(uri) == ["AB001", "AB001"]
    for kind in ("source", "source.fixAll", "source.fixAll.autofix"):
        (action,) = await editor.actions(uri, [kind])
        assert action.kind == "source.fixAll.autofix"
        assert editor.result(action) == {uri: expected}
    for kind in ("source.fixAll.ruff", "source.fix", "refactor"):
        assert await editor.actions(uri, [kind]) == []
    editor.type(uri, expected)
    assert await editor.codes(uri) == []


async def test_fixes_are_for_the_latest_text(editor):
    await editor.start(client_capabilities("neovim"))
    uri = editor.open("train.py", SUMMED)
    actions = await editor.actions(uri)
    repaired = editor.result(preferred(actions))[uri]
    assert (actions[-1].kind, actions[-1].edit) == ("source.fixAll.autofix", None)

    editor.type(uri, f"# new\n{SUMMED}")  # Nothing waits for its diagnostics.
    assert editor.result(preferred(await editor.actions(uri))) == {uri: f"# new\n{repaired}"}
    resolved = await editor.client.code_action_resolve_async(actions[-1])
    assert editor.result(resolved) == {uri: f"# new\n{repaired}"}
