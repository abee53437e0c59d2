"""The command line. Commands import what they need when they run, so that help is quick."""

import logging
import sys
from collections.abc import Sequence

from posterity.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    from cyclopts import CycloptsError

    from posterity.cli.app import app

    log = logging.getLogger("posterity")
    if sys.stderr.isatty() and not log.handlers:  # Someone is waiting, and wonders for what.
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    try:
        return app(arguments, exit_on_error=False, result_action="return_value") or 0
    except CycloptsError:
        return BAD_INPUT
    except BrokenPipeError:
        return CLOSED_PIPE
    except (InputError, OSError) as error:
        print(f"posterity: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("posterity: interrupted", file=sys.stderr)
        return INTERRUPTED
