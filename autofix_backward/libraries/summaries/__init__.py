"""Skips a call that would do again what it has done before. See docs/architecture.md."""
