"""The caller's mistakes. Any other ``ValueError`` or ``TypeError`` is a fault of streampr's."""


class InputError(Exception):
    """Rows, an option or an argument that cannot be right. The call has changed nothing."""


class InputValueError(InputError, ValueError):
    """A wrong value."""


class InputTypeError(InputError, TypeError):
    """A wrong type."""
