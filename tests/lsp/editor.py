"""An editor, as far as the server can tell: it opens text, types, and applies edits."""

import asyncio
import re
import subprocess
import sysconfig
from pathlib import Path

from lsprotocol import types
from pytest_lsp import client_capabilities

from tests.project.helpers import write_tree

AUTOFIX = str(Path(sysconfig.get_path("scripts"), "autofix"))
TIMEOUT = 60
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(100_000, 0))


def applied_by_command(folder, files, *flags):
    """The bytes that `autofix apply --yes` leaves."""
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    subprocess.run([AUTOFIX, "apply", "--yes", *flags], cwd=folder, capture_output=True)
    return {name: (folder / name).read_bytes().decode() for name in files}


def preferred(actions):
    (action,) = [action for action in actions if action.is_preferred]
    return action


class Editor:
    def __init__(self, client, root):
        self.client = client
        self.root = root
        self.texts = {}
        self.versions = {}
        self.encoding = None

    async def start(self, capabilities=None, encoding="utf-16", workspace=True):
        capabilities = capabilities or client_capabilities("visual-studio-code")
        capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
        capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
            types.NotebookDocumentSyncClientCapabilities()
        )
        folders = [types.WorkspaceFolder(self.root.as_uri(), "root")] if workspace else None
        await self.client.initialize_session(
            types.InitializeParams(capabilities, workspace_folders=folders)
        )
        self.encoding = {"utf-8": "utf-8", "utf-16": "utf-16-le"}[encoding]

    def write(self, name, text):
        return (write_tree(self.root, {name: text}) / name).as_uri()

    def open(self, name, text):
        """The text need not be on disk."""
        uri = name if ":" in name else (self.root / name).as_uri()
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self._item(uri, text)))
        return uri

    def type(self, uri, text):
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                self._next_version(uri, text), [types.TextDocumentContentChangeWholeDocument(text)]
            )
        )

    def save(self, name):
        uri = self.write(name, self.texts[(self.root / name).as_uri()])
        self.client.text_document_did_save(
            types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    def close(self, uri):
        self.client.diagnostics.pop(uri, None)
        self.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    def open_notebook(self, name, cells):
        """Cells are (language, text). Returns their addresses."""
        items = [
            self._item(f"cell:{name}#{number}%3D", text, language)
            for number, (language, text) in enumerate(cells)
        ]
        kinds = {"markdown": types.NotebookCellKind.Markup, "python": types.NotebookCellKind.Code}
        notebook = types.NotebookDocument(
            (self.root / name).as_uri(),
            "jupyter-notebook",
            1,
            [types.NotebookCell(kinds[item.language_id], item.uri) for item in items],
        )
        self.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
        return [item.uri for item in items]

    def change_notebook(self, name, **changes):
        self.client.notebook_document_did_change(
            types.DidChangeNotebookDocumentParams(
                types.VersionedNotebookDocumentIdentifier(2, (self.root / name).as_uri()),
                types.NotebookDocumentChangeEvent(
                    cells=types.NotebookDocumentCellChanges(**changes)
                ),
            )
        )

    def type_in_cell(self, name, uri, edit):
        document = self._next_version(uri, self._edited(self.texts[uri], [edit]))
        change = types.TextDocumentContentChangePartial(edit.range, edit.new_text)
        self.change_notebook(
            name, text_content=[types.NotebookDocumentCellContentChanges(document, [change])]
        )

    async def until(self, condition):
        async with asyncio.timeout(TIMEOUT):
            while not condition():
                await asyncio.sleep(0.02)

    async def diagnostics(self, uri):
        """The first that are published after the last change to this document."""
        await self.until(lambda: uri in self.client.diagnostics)
        return list(self.client.diagnostics[uri])

    async def codes(self, uri):
        return [diagnostic.code for diagnostic in await self.diagnostics(uri)]

    async def codes_become(self, uri, codes):
        shown = self.client.diagnostics
        await self.until(lambda: uri in shown and [each.code for each in shown[uri]] == codes)

    async def actions(self, uri, only=None, where=EVERYWHERE):
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(uri), where, types.CodeActionContext([], only)
        )
        request = self.client.text_document_code_action_async(params)
        return list(await asyncio.wait_for(request, TIMEOUT))

    async def hover(self, uri, position):
        params = types.HoverParams(types.TextDocumentIdentifier(uri), position)
        return await asyncio.wait_for(self.client.text_document_hover_async(params), TIMEOUT)

    def result(self, action):
        """The text of each document that the action edits, afterwards."""
        edits = dict(action.edit.changes or {})
        for change in action.edit.document_changes or ():
            uri = change.text_document.uri
            assert change.text_document.version == self.versions.get(uri)
            edits[uri] = change.edits
        return {uri: self._edited(self._text(uri), own) for uri, own in edits.items()}

    def covered(self, uri, where):
        text = self._text(uri)
        return text[self._offset(text, where.start) : self._offset(text, where.end)]

    def _text(self, uri):
        on_disk = {path.as_uri(): path for path in self.root.rglob("*.py")}
        return self.texts[uri] if uri in self.texts else on_disk[uri].read_bytes().decode()

    def _item(self, uri, text, language="python"):
        return types.TextDocumentItem(uri, language, self._next_version(uri, text).version, text)

    def _next_version(self, uri, text):
        self.client.diagnostics.pop(uri, None)
        self.texts[uri] = text
        self.versions[uri] = self.versions.get(uri, 0) + 1
        return types.VersionedTextDocumentIdentifier(self.versions[uri], uri)

    def _edited(self, text, edits):
        pieces, done = [], 0
        for edit in edits:
            start = self._offset(text, edit.range.start)
            assert start >= done, "edits overlap"
            pieces += [text[done:start], edit.new_text]
            done = self._offset(text, edit.range.end)
        return "".join(pieces) + text[done:]

    def _offset(self, text, position):
        start = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text))][position.line]
        size = position.character * len(" ".encode(self.encoding))
        prefix = text[start:].encode(self.encoding)[:size].decode(self.encoding)
        assert not re.search("[\r\n]", prefix), "a position beyond the end of its line"
        return start + len(prefix)
