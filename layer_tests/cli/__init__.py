"""The command line. Exit 0: all agree. Exit 1: something disagrees. Exit 2: there is no answer."""

import argparse
import io
import os
import sys
import traceback
from collections.abc import Sequence

from layer_tests import __version__
from layer_tests.cli import fixing, fuzz, kernel, models, sweeps
from layer_tests.support import shell
from layer_tests.support.errors import WorkerFailed, WorkerUnavailable

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows gives a pipe or a file the encoding of its region, which lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="layer-tests",
        description="Does a PyTorch module compute the same on OpenVINO and on CUDA kernels as it does eagerly?",
        epilog="Exit 0: all agree, or no regression. Exit 1: something disagrees. "
        "Exit 2: the call was wrong, or nothing could be checked.",
    )
    parser.add_argument("--version", action="version", version=f"layer-tests {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # Each sets `run`, and imports torch only once that is called, so that --help answers at once.
    models.add_commands(commands)
    fixing.add_commands(commands)
    kernel.add_commands(commands)
    sweeps.add_commands(commands)
    fuzz.add_commands(commands)
    parsed = parser.parse_args(arguments)
    before = _results_written(parsed)
    try:
        return int(parsed.run(parsed))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain once more as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, OSError, WorkerUnavailable, WorkerFailed) as error:
        print(f"layer-tests: error: {error}", file=sys.stderr)
        return 2
    except Exception:
        # Python would exit with 1, which says that outputs differ.
        traceback.print_exc()
        return 2
    except KeyboardInterrupt:
        print("layer-tests: interrupted", file=sys.stderr)
        if "resume" in parsed:
            # Until the first result, the file still holds an earlier run, which must not be resumed.
            resume = [] if parsed.resume or _results_written(parsed) == before else ["--resume"]
            typed = [parser.prog, *(sys.argv[1:] if arguments is None else arguments), *resume]
            print(f"To go on: {shell.command(typed)}", file=sys.stderr)
        return _INTERRUPTED


def _results_written(given: argparse.Namespace) -> float | None:
    """When, for a command that can be resumed."""
    return os.path.getmtime(given.results) if "resume" in given and os.path.isfile(given.results) else None
