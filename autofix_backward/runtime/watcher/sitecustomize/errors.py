"""Recognises torch's errors, and an exception from the program's signal handler."""

from __future__ import annotations

from .files import is_own

_ERRORS = {
    "Trying to backward through the graph a second time": "freed",
    "been modified by an inplace operation": "updated",
}
_OTHER_ERRORS = (
    "used in an in-place operation",
    "modified inplace",
    "does not require grad and does not have a grad_fn",
    "can't optimize a non-leaf Tensor",
    "you can only change requires_grad flags of leaf variables",
    "unscale_() has already been called",
    "unscale_() is being called after step",
)


def error_kind(error: object) -> str | None:
    message = _message(error)
    return next((kind for words, kind in _ERRORS.items() if words in message), None)


def is_explained(error: object) -> bool:
    """The others are raised outside a backward, or have no graph: there is only a traceback."""
    message = _message(error)
    return any(words in message for words in (*_ERRORS, *_OTHER_ERRORS))


def _message(error: object) -> str:
    """Not through `str`, which would run the code of a program's own exception."""
    parts = error.args if isinstance(error, (RuntimeError, ValueError)) else ()
    return " ".join(each for each in parts if type(each) is str)


def is_from_a_signal(error: BaseException) -> bool:
    """A handler runs wherever the thread is, also in here, and what it raises is the program's."""
    import signal
    from traceback import walk_tb

    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code in codes:
            return True
        if frame.f_back and not is_own(frame.f_code):
            # One that has since been replaced still holds the frame that it interrupted.
            for value in frame.f_locals.values():
                if any(v is frame.f_back for v in (value if type(value) is tuple else [value])):
                    return True
    return False
