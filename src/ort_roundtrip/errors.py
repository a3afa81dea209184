"""The ways in which work stops without a verdict on ORT."""

import errno


class InputError(Exception):
    """Bad input or usage. The message names the cause and the remedy; it gets no traceback."""


class ModelChanged(Exception):
    """Another process wrote a model while it was read. No verdict on what was read can stand."""


class Unsupported(Exception):
    """The case cannot run on this runtime, for the stated reason."""


_NO_ROOM = "Free some space, or choose other folders with --ort-out and TMPDIR."
_NO_RIGHT = "Give this user access to it, or choose another place."
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _NO_ROOM),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _NO_RIGHT),
    **dict.fromkeys(
        (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP),
        "Choose another path.",
    ),
}


def is_out_of_room(error: OSError) -> bool:
    return _REMEDIES.get(error.errno) == _NO_ROOM


def usage_message(error: BaseException | None) -> str | None:
    """Return the message for an error of the user's or their disk's, or None for a bug of ours."""
    if isinstance(error, OSError) and error.errno in _REMEDIES:
        what = f"use {error.filename2 or error.filename}" if error.filename else "write a file"
        return f"Cannot {what}: {error.strerror}. {_REMEDIES[error.errno]}"
    return str(error) if isinstance(error, InputError | ModelChanged) else None
