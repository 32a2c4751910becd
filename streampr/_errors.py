"""The caller's mistakes. Any other ``ValueError`` or ``TypeError`` is a fault of streampr's."""


class InputError(Exception):
    """Raised for wrong rows, options or arguments. The call that raised it has changed nothing.

    Every `InputError` is also a `ValueError` or a `TypeError`.
    """


class InputValueError(InputError, ValueError):
    """A wrong value."""


class InputTypeError(InputError, TypeError):
    """A wrong type."""
