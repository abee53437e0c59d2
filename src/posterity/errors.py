"""The errors that a user can mend. The command line shows them in one line and exits with 2."""


class InputError(ValueError):
    """A file, table cell or argument is wrong. The message names it."""


class UnsupportedError(InputError):
    """The input is valid, but uses a construct that Posterity refuses by name."""


class NoLikelihoodError(InputError):
    """The likelihood was zero at every draw from the prior. A caller may know why."""
