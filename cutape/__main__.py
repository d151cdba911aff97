"""The `cutape` command."""

import argparse
import sys
from collections.abc import Sequence

import cutape
from cutape._doctor import doctor


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = argparse.ArgumentParser(prog="cutape")
    parser.add_argument("--version", action="version", version=f"cutape {cutape.__version__}")
    summary = "Test the device in use. If a GPU cannot be used, say why and how to mend it."
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help=summary, description=summary)
    parser.parse_args(arguments)
    return doctor()


if __name__ == "__main__":
    sys.exit(main())
