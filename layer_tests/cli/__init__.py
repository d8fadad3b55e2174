"""The command line. Exit 0: all agree. Exit 1: something disagrees. Exit 2: there is no answer."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence

from layer_tests import __version__
from layer_tests.cli import fixing, fuzz, kernel, models, sweeps
from layer_tests.core.errors import WorkerUnavailable

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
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
    parsed.typed = [parser.prog, *(sys.argv[1:] if arguments is None else arguments)]
    try:
        return int(parsed.run(parsed))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain once more as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, OSError, WorkerUnavailable) as error:
        print(f"layer-tests: error: {error}", file=sys.stderr)
        return 2
    except Exception:
        # Python would exit with 1, which says that outputs differ.
        traceback.print_exc()
        return 2
    except KeyboardInterrupt as interrupt:
        print("layer-tests: interrupted", *getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        return _INTERRUPTED
