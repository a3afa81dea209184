"""The two ways in which work stops without a verdict on ORT."""


class InputError(Exception):
    """Bad input or usage. The message names the cause and the remedy; it gets no traceback."""


class Unsupported(Exception):
    """The case cannot run on this runtime, for the stated reason."""
