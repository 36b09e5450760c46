"""`autofix lsp`: connects the protocol's messages to a session."""

from __future__ import annotations

import logging
from collections.abc import Callable

from lsprotocol import types

from autofix_backward.lsp import features
from autofix_backward.lsp.connection import Server
from autofix_backward.project.process import claim_stdout

_WATCHED = ("**/*.py", "**/pyproject.toml")


def _initialized(ls: Server, _: types.InitializedParams) -> None:
    ls.update(typing=False)
    if ls.editor.watches_files:
        method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
        options = types.DidChangeWatchedFilesRegistrationOptions(
            [types.FileSystemWatcher(pattern) for pattern in _WATCHED]
        )
        ls.client_register_capability(
            types.RegistrationParams([types.Registration(method, method, options)])
        )


def _files_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    created = any(change.type == types.FileChangeType.Created for change in params.changes)
    ls.session.files_written(created=created)


def _folders_changed(ls: Server, _: object) -> None:
    ls.update(typing=False)
    ls.session.files_written(created=True)


def serve() -> None:
    """Speaks the protocol on standard input and output, until the editor ends the session."""
    output = claim_stdout()
    # Editors show standard error as errors, and pygls warns of every late cancellation.
    logging.basicConfig(level=logging.ERROR)
    server = Server()
    handlers: dict[str, Callable[..., object]] = {
        types.INITIALIZE: lambda params: server.watch_parent(params),
        types.INITIALIZED: _initialized,
        types.TEXT_DOCUMENT_DID_OPEN: lambda _: server.update(typing=False),
        types.TEXT_DOCUMENT_DID_CHANGE: lambda _: server.update(typing=True),
        types.TEXT_DOCUMENT_DID_SAVE: lambda params: server.saved(params.text_document.uri),
        types.TEXT_DOCUMENT_DID_CLOSE: lambda _: server.update(typing=False),
        types.NOTEBOOK_DOCUMENT_DID_OPEN: lambda _: server.update(typing=False),
        types.NOTEBOOK_DOCUMENT_DID_CHANGE: lambda _: server.update(typing=True),
        types.NOTEBOOK_DOCUMENT_DID_SAVE: lambda params: server.saved(params.notebook_document.uri),
        types.NOTEBOOK_DOCUMENT_DID_CLOSE: lambda _: server.update(typing=False),
        types.WORKSPACE_DID_CHANGE_WATCHED_FILES: _files_changed,
        types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: _folders_changed,
        types.CODE_ACTION_RESOLVE: features.resolve,
        types.TEXT_DOCUMENT_HOVER: features.hover,
        types.SHUTDOWN: lambda _: server.session.close(),
        types.EXIT: lambda _: server.exit(),
    }
    for method, handler in handlers.items():
        server.feature(method)(handler)
    kinds = types.CodeActionOptions(features.KINDS)
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, kinds)(features.code_actions)
    server.command(features.APPLY)(features.apply)
    server.start_io(stdout=output)
