"""Where in the user's program an op was called."""

from __future__ import annotations

import linecache
import sys
from types import FrameType


def is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("cutape", "contextlib")


def user_lines(most: int = 1) -> list[str]:
    """The innermost calls from outside cutape, each as its file, its line number and its text."""
    lines: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(lines) < most:
        if not is_ours(frame):
            path, number = frame.f_code.co_filename, frame.f_lineno
            text = linecache.getline(path, number).strip()
            lines.append(f"{path}:{number}" + (f" (`{text}`)" if text else ""))
        frame = frame.f_back
    return lines or ["an unknown line"]
