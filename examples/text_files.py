"""Reads a text file as people save it, and refuses to guess an encoding."""

from __future__ import annotations

import codecs
import re
import unicodedata
from pathlib import Path

# UTF-32's marks come first, because one of them starts with UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
ADVICE = "Save it as UTF-8."


def _with_plain_line_ends(text: str) -> str:
    return re.sub("\r*\n|\r", "\n", text)


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, or in UTF-16 with a byte-order mark.

    What looks the same in an editor comes out the same, and so as the same tokens: line ends,
    accents, no-break spaces, and blanks at the end of a line or of the file.
    """
    data = path.read_bytes()
    encoding = next((name for mark, name in MARKS.items() if data.startswith(mark)), "UTF-8")
    if encoding == "UTF-32":
        raise ValueError(f"{path} is UTF-32. {ADVICE}")
    if encoding == "UTF-8" and b"\0" in data:
        raise ValueError(
            f"{path} holds zero bytes, so it is UTF-16 or UTF-32 without a byte-order mark, or it "
            f"is not text. {ADVICE}"
        )
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = _with_plain_line_ends(data[: error.start].decode(encoding)).count("\n") + 1
        other = " or in another encoding, such as Windows-1252" if encoding == "UTF-8" else ""
        raise ValueError(
            f"{path} is not {encoding}: line {line} has the byte 0x{data[error.start]:02X}. "
            f"It is damaged{other}. {ADVICE}"
        ) from None
    # Files that were joined keep their marks, and DOS ends a file with Ctrl-Z.
    text = _with_plain_line_ends(text.replace("\ufeff", "").removesuffix("\x1a"))
    lines = unicodedata.normalize("NFC", text).replace("\u00a0", " ").split("\n")
    return "\n".join(line.rstrip() for line in lines).rstrip()
