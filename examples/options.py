"""What the examples' command lines share."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any


def at_least(least: float) -> Callable[[str], Any]:
    """An argument's type: a number of the same kind as `least`, and no smaller."""

    def number(text: str) -> Any:
        value = type(least)(text)
        if not value >= least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, but is {text}")
        return value

    return number


def parser_for(description: str | None, picture: str | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seed", type=at_least(0), default=0, help="for all that is random")
    if picture is not None:
        parser.add_argument("--picture", type=Path, default=Path(picture), help="where to draw")
    return parser


def save_picture(figure: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120, bbox_inches="tight")
    print(f"Saved {path}")
