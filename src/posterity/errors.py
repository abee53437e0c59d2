"""The errors that a user can mend. The command line shows them in one line and exits with 2."""


class InputError(ValueError):
    """A file, table cell or argument is wrong. The message names it."""


class UnsupportedError(InputError):
    """The input is valid, but uses a construct that Posterity refuses by name."""
