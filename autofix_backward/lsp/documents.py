"""The editor's open scripts and notebooks, and the addresses and units that it knows them by."""

from __future__ import annotations

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument, Workspace

from autofix_backward.lsp.records import (
    Content,
    EditorEdit,
    EditorPosition,
    EditorProgram,
    EditorRange,
)
from autofix_backward.project.layout import absolute
from autofix_backward.project.source import is_notebook
from autofix_backward.project.syntax import split_lines

# These show a file as it was, which nobody can repair.
_HISTORY = frozenset(
    {"diffview", "fugitive", "git", "gitlens", "hg", "pr", "review", "svn", "vscode-local-history"}
)


class ExactWorkspace(Workspace):
    """VS Code sends a cell's changes as ranges, whichever kind the server asks for.

    pygls would apply them to lines that it also splits at a form feed.
    """

    def update_text_document(
        self,
        text_doc: types.VersionedTextDocumentIdentifier,
        change: types.TextDocumentContentChangeEvent,
    ) -> None:
        if isinstance(change, types.TextDocumentContentChangePartial):
            text = self.get_text_document(text_doc.uri).source
            start, end = (self._offset(text, at) for at in (change.range.start, change.range.end))
            change = types.TextDocumentContentChangeWholeDocument(
                text[:start] + change.text + text[end:]
            )
        super().update_text_document(text_doc, change)

    def _offset(self, text: str, position: types.Position) -> int:
        lines = split_lines(text)
        line = lines[position.line].rstrip("\r\n") if position.line < len(lines) else ""
        widths = accumulate(map(self.position_codec.client_num_units, line))
        column = sum(width <= position.character for width in widths)
        return sum(map(len, lines[: position.line])) + column


@dataclass(frozen=True)
class Document:
    """A script, or a Python cell of a notebook."""

    uri: str
    version: int | None
    path: Path
    cell: int | None
    text: str


class Documents:
    """What was open at one moment."""

    def __init__(self, workspace: Workspace) -> None:
        self._codec = workspace.position_codec
        uris = [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri or ""]
        self._folders = [absolute(folder) for uri in uris if (folder := to_fs_path(uri))]
        self._documents: dict[tuple[Path, int | None], Document] = {}
        self.buffers: dict[Path, Content] = {}
        for notebook in workspace.notebook_documents.values():
            if path := self.path(notebook.uri):
                self.buffers[path] = tuple(self._cells(workspace, notebook, path))
        for document in workspace.text_documents.values():
            is_cell = workspace.get_notebook_document(cell_uri=document.uri) is not None
            is_python = document.language_id == "python" or document.path.endswith(".py")
            if not is_cell and is_python and (path := self.path(document.uri)):
                # Jupytext shows a notebook as a script, under the notebook's name.
                path = path.with_name(f"{path.name}.py") if is_notebook(path) else path
                self.buffers[path] = self._add(document, path, None)
        self._by_uri = {unquote(document.uri): document for document in self}

    def __iter__(self) -> Iterator[Document]:
        return iter(self._documents.values())

    @property
    def state(self) -> str:
        """It differs once any text does."""
        return str(hash(frozenset(self.buffers.items())))

    def get(self, uri: str) -> Document | None:
        return self._by_uri.get(unquote(uri))

    def workspace_folder(self, path: Path) -> Path | None:
        folders = [f for f in self._folders if path.is_relative_to(f) and os.path.isdir(f)]
        return max(folders, default=None)

    def program(self, *entries: Path) -> EditorProgram:
        nearest = next(filter(os.path.isdir, entries[0].parents[:-1]), entries[0].parent)
        return EditorProgram(entries, self.buffers, self.workspace_folder(entries[0]) or nearest)

    def location(self, place: EditorRange) -> types.Location:
        document = self._documents.get((place.path, place.cell))
        bom = "\ufeff" if document and document.text.startswith("\ufeff") else ""

        def position(point: EditorPosition) -> types.Position:
            prefix = point.prefix if point.line else bom + point.prefix
            return types.Position(point.line, self._codec.client_num_units(prefix))

        uri = document.uri if document else place.path.as_uri()
        return types.Location(uri, types.Range(position(place.start), position(place.end)))

    def edit(self, changes: Iterable[EditorEdit], *, versioned: bool) -> types.WorkspaceEdit:
        edits: dict[str, list[types.TextEdit]] = defaultdict(list)
        for change in changes:
            location = self.location(change.place)
            edits[location.uri].append(types.TextEdit(location.range, change.text))
        if not versioned:
            return types.WorkspaceEdit(changes=dict(edits))
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(
                    types.OptionalVersionedTextDocumentIdentifier(uri, self.version(uri)), own
                )
                for uri, own in edits.items()
            ]
        )

    def version(self, uri: str) -> int | None:
        document = self.get(uri)
        return document.version if document else None

    def path(self, uri: str) -> Path | None:
        """None for what is not the user's working text, such as the old side of a diff."""
        if uri.startswith("untitled:"):
            folder = self._folders[0] if self._folders else Path.home()
            return folder / quote(uri.removeprefix("untitled:"), safe="")
        if path := to_fs_path(uri):
            return absolute(path)
        scheme, host, path, query, fragment = urlsplit(uri)
        if scheme in _HISTORY:
            return None
        # A folder that is on no disk, so that no local file is taken for one of its imports.
        origin = zlib.crc32(repr((host, query, fragment)).encode())
        names = [name for name in unquote(path).split("/") if name.strip(".")]
        return absolute(os.sep).joinpath(f"{scheme}-{origin:x}", *names or ["untitled"])

    def _cells(
        self, workspace: Workspace, notebook: types.NotebookDocument, path: Path
    ) -> Iterator[str | None]:
        for number, cell in enumerate(notebook.cells, 1):
            document = workspace.get_text_document(cell.document)
            is_code = cell.kind == types.NotebookCellKind.Code and document.language_id == "python"
            yield self._add(document, path, number) if is_code else None

    def _add(self, document: TextDocument, path: Path, cell: int | None) -> str:
        text = document.source
        self._documents[path, cell] = Document(document.uri, document.version, path, cell, text)
        return text
