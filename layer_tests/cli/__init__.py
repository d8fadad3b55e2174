"""The command line. Exit 0: all agree. Exit 1: something disagrees. Exit 2: the call was wrong."""

import argparse
import os
import sys
from collections.abc import Sequence

from layer_tests import __version__
from layer_tests.cli import fixing, fuzz, kernel, models, sweeps

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="layer-tests",
        description="Does a PyTorch module compute the same on OpenVINO and on CUDA kernels as it does eagerly?",
        epilog="Exit 0: all agree, or no regression. Exit 1: something disagrees. Exit 2: the call was wrong.",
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
    try:
        return int(parsed.run(parsed))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain once more as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, TypeError, OSError) as error:
        print(f"layer-tests: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("layer-tests: interrupted", file=sys.stderr)
        return _INTERRUPTED
