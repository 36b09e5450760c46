"""What the editor says that it can do."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from lsprotocol import types


class Capabilities:
    def __init__(self, client: types.ClientCapabilities) -> None:
        def get(name: str) -> Any:
            try:
                return attrgetter(name)(client) or ()
            except AttributeError:  # Every level is optional.
                return ()

        self.links_story = bool(get("text_document.publish_diagnostics.related_information"))
        self.markdown = types.MarkupKind.Markdown in get("text_document.hover.content_format")
        # Without literal actions it takes only commands, whose edits the server sends back to it.
        self.takes_actions = bool(get("text_document.code_action.code_action_literal_support"))
        self.applies_edits = bool(get("workspace.apply_edit"))
        resolved = get("text_document.code_action.resolve_support.properties")
        self.resolves_edits = self.takes_actions and "edit" in resolved
        # Neovim lists only resource operations, which imply versioned edits.
        self.versioned_edits = bool(
            get("workspace.workspace_edit.document_changes")
            or get("workspace.workspace_edit.resource_operations")
        )
        self.watches_files = bool(get("workspace.did_change_watched_files.dynamic_registration"))
