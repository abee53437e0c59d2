"""The command line. Commands import what they need when they run, so that help is quick."""

import atexit
import gc
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from posterity.cli import streams
from posterity.errors import InputError
from posterity.text import printable_lines

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
"""At Python's 700, the collector walks all that has been imported many times over."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. Without `arguments`, the process is its own."""
    if arguments is None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # Or the last collection takes every library apart.
    from cyclopts import CycloptsError

    from posterity.cli.app import app

    try:
        with streams.prepared():
            command, given, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
            wants_json = given.arguments.get("json", False)
            with streams.json_alone(until_exit=arguments is None) if wants_json else nullcontext():
                return command(*given.args, **given.kwargs) or 0
    except CycloptsError:
        return BAD_INPUT
    except BrokenPipeError:
        return CLOSED_PIPE
    except (InputError, OSError) as error:
        print(printable_lines(f"posterity: {error}"), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("posterity: interrupted", file=sys.stderr)
        return INTERRUPTED
