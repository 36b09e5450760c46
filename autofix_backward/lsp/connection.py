"""One editor's connection, and the session that belongs to it."""

from __future__ import annotations

import asyncio
import os
from functools import cached_property
from json import JSONDecodeError
from typing import NoReturn

from lsprotocol import types
from pygls.exceptions import JsonRpcException, PyglsError
from pygls.lsp.server import LanguageServer

from autofix_backward import __version__
from autofix_backward.lsp.capabilities import Capabilities
from autofix_backward.lsp.documents import Documents
from autofix_backward.lsp.protocol import StrictProtocol
from autofix_backward.lsp.publisher import Publisher
from autofix_backward.lsp.session import POLL, EditorSession


class Server(LanguageServer):
    protocol: StrictProtocol

    def __init__(self) -> None:
        # Markdown cells are synchronised too, so that cell numbers are those that the user sees.
        every_cell = types.NotebookDocumentFilterWithNotebook(notebook="*")
        super().__init__(
            "autofix",
            __version__,
            types.TextDocumentSyncKind.Full,
            types.NotebookDocumentSyncOptions([every_cell], save=True),
            protocol_cls=StrictProtocol,
        )

    @cached_property
    def editor(self) -> Capabilities:
        return Capabilities(self.client_capabilities)

    @cached_property
    def publisher(self) -> Publisher:
        return Publisher(self, Documents(self.workspace), self.editor)

    @cached_property
    def session(self) -> EditorSession:
        return EditorSession(Documents(self.workspace), self.publisher)

    def update(self, *, typing: bool) -> None:
        documents = Documents(self.workspace)
        self.publisher.update(documents, typing=typing)
        self.session.update(documents)

    def saved(self, uri: str) -> None:
        self.update(typing=False)
        if path := self.session.documents.path(uri):
            self.publisher.saved(path)
            self.session.saved(path)

    def watch_parent(self, params: types.InitializeParams) -> None:
        """A child of the editor may hold our input open after the editor has died."""
        pid = params.process_id
        if pid and _is_running(pid):  # From a container, the editor cannot be seen.
            self._exit_with(pid)

    def _exit_with(self, pid: int) -> None:
        if _is_running(pid):
            asyncio.get_running_loop().call_later(POLL, self._exit_with, pid)
        else:
            self.exit()

    def exit(self) -> NoReturn:
        if self.protocol.is_initialized:
            self.session.close()
        # pygls would swallow the status, and wait for the thread that reads the input.
        os._exit(0 if self.protocol.is_shut_down else 1)

    def report_server_error(
        self, error: Exception, source: type[PyglsError | JsonRpcException]
    ) -> None:
        """pygls would show a pop-up."""
        if isinstance(error, JSONDecodeError):
            self.protocol.refuse_unparsed(error)
        elif self.protocol.is_initialized:  # Until then a server may only answer.
            self.window_log_message(types.LogMessageParams(types.MessageType.Error, str(error)))


def _is_running(pid: int) -> bool:
    if os.name != "posix":  # Windows takes signal 0 for Ctrl-C.
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
