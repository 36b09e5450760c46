"""What the specification asks of a server's life cycle, where pygls leaves it out."""

from __future__ import annotations

from collections.abc import Generator
from json import JSONDecodeError
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.protocol import LanguageServerProtocol, lsp_method
from pygls.protocol.json_rpc import RPCMessage, RPCRequest

from autofix_backward.lsp.capabilities import Capabilities
from autofix_backward.lsp.documents import ExactWorkspace

_CODES = types.ErrorCodes


class StrictProtocol(LanguageServerProtocol):
    """Every request gets an answer. A notification that comes out of turn is dropped."""

    is_initialized = False

    @property
    def is_shut_down(self) -> bool:
        return self._shutdown

    @lsp_method(types.INITIALIZE)
    def lsp_initialize(
        self, params: types.InitializeParams
    ) -> Generator[Any, Any, types.InitializeResult]:
        result: types.InitializeResult = yield from super().lsp_initialize(params)
        self._workspace = ExactWorkspace(
            self.workspace.root_uri,
            types.TextDocumentSyncKind.Full,
            params.workspace_folders,
            self.workspace.position_encoding,
        )
        if Capabilities(params.capabilities).takes_actions:
            result.capabilities.execute_command_provider = None
        else:
            result.capabilities.code_action_provider = True  # Kinds belong to literal actions.
        self.is_initialized = True
        return result

    def structure_message(self, data: dict[str, Any]) -> Any:
        try:
            return super().structure_message(data)
        except JsonRpcException:
            if "id" in data and "method" in data:
                method = str(data["method"])
                error = types.ResponseError(_CODES.InvalidParams, f"{method}: invalid parameters")
                if method not in self.fm.builtin_features | self.fm.features:
                    error = types.ResponseError(_CODES.MethodNotFound, f"{method}: unknown method")
                self._send_response(data["id"], error=self._refusal(method) or error)
            raise

    def refuse_unparsed(self, error: JSONDecodeError) -> None:
        """Its `id` is not known, so the answer has none."""
        cause = {"code": _CODES.ParseError, "message": f"not JSON: {error}"}
        self._send_data({"jsonrpc": self.VERSION, "id": None, "error": cause})

    def handle_message(self, message: RPCMessage) -> None:
        error = self._refusal(message.method) if hasattr(message, "method") else None
        if error is None:
            super().handle_message(message)
        elif isinstance(message, RPCRequest):
            self._send_response(message.id, error=error)

    def _refusal(self, method: str) -> types.ResponseError | None:
        if method == types.EXIT:
            return None
        if self.is_shut_down:
            return types.ResponseError(_CODES.InvalidRequest, f"{method} came after shutdown")
        if self.is_initialized and method == types.INITIALIZE:
            return types.ResponseError(_CODES.InvalidRequest, f"{method} came a second time")
        if not self.is_initialized and method != types.INITIALIZE:
            return types.ResponseError(
                _CODES.ServerNotInitialized, f"{method} came before initialize"
            )
        return None
