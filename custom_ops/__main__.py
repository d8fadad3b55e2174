"""`python -m custom_ops build`: compile the kernels ahead of their first use."""

import argparse
import re
import sys
from pathlib import Path

from custom_ops._build import UnavailableError, build, parse_arch, require_linux
from custom_ops._codegen import python_stub
from custom_ops._native import usable, visible_archs


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m custom_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("build", help="compile the kernels into the cache, and print the library's path")
    command.add_argument(
        "--arch",
        action="extend",
        nargs="+",
        default=[],
        help="a compute capability, such as 9.0; needs no GPU (default: those of the visible GPUs)",
    )
    commands.add_parser("stubs", help="rewrite the signatures that editors read, after a change to the table")
    options = parser.parse_args()
    if options.command == "stubs":
        stub = Path(__file__).with_name("_activations.pyi")
        stub.write_text(python_stub(), encoding="utf-8")
        print(stub)
        return 0
    try:
        require_linux()
        archs = [parse_arch(text) for text in re.findall(r"[^,; ]+", " ".join(options.arch))] or usable(visible_archs())
        if not archs:
            raise ValueError("no GPU is visible, so name an architecture, as in --arch 9.0")
        print(build(archs))
    except (UnavailableError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
