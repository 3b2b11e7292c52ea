"""The error that means "your input", as opposed to "our bug"."""


class InputError(ValueError):
    """A file or argument can't be used. The message names it and says what to do."""
