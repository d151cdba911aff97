"""The GPU report as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.agreement import disagreements

Row = dict[str, Any]


def table(
    title: str, rows: dict[str, dict[str, Row]], cell: Callable[[Row], str | None]
) -> list[str]:
    """One column for each engine. `cell` gives None for a row that has no such figure."""
    texts: dict[str, dict[str, str]] = {}
    for name, cells in rows.items():
        wrong = disagreements(cells)
        for engine, row in cells.items():
            text = "fails" if "error" in row else "disagrees" if engine in wrong else cell(row)
            if text is not None:
                texts.setdefault(name, {})[engine] = text
    engines = list(dict.fromkeys(engine for cells in texts.values() for engine in cells))

    def line(items: Iterable[str]) -> str:
        return f"| {' | '.join(items)} |"

    body = [line([name, *(cells.get(e, "") for e in engines)]) for name, cells in texts.items()]
    return (
        [line([title, *engines]), "|---" + "|--:" * len(engines) + "|", *body, ""] if body else []
    )


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def markdown(data: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in data["versions"].items())
    lines = [f"# cutape on {data['gpu']}", "", f"{data['date']}. {versions}.", ""]
    if data["tests"]:
        lines += [f"Device tests: {data['tests']['summary']}.", ""]
    ops = dict(data["ops"])
    copy = ops.pop("copy", {}).get("cutape", {})
    speed = copy["bytes"] / copy["seconds"] if "seconds" in copy else None

    def op_cell(row: Row) -> str:
        if "seconds" not in row:
            return "agrees"
        text = digits(1e3 * row["seconds"])
        if row["flops"]:
            return f"{text} ({row['flops'] / row['seconds'] / 1e12:.0f} TFLOP/s)"
        return f"{text} ({row['bytes'] / row['seconds'] / speed:.0%})" if speed else text

    def step_cell(row: Row) -> str:
        return (
            f"{digits(1e3 * row['seconds'])} ±{row['spread'] / 2:.0%}"
            if "seconds" in row
            else "agrees"
        )

    def figure(key: str, scale: float) -> Callable[[Row], str | None]:
        return lambda row: digits(scale * row[key]) if row.get(key) else None

    if speed:
        lines += [
            f"A device copy moves {speed / 1e9:,.0f} GB/s, read plus written: that is 100%.",
            "",
        ]
    lines += table("ms per op" if speed else "op", ops, op_cell)
    lines += table("ms per step" if speed or not ops else "step", data["steps"], step_cell)
    lines += table("first call, s", data["steps"], figure("first_seconds", 1))
    lines += table("peak memory, GB", data["steps"], figure("peak_bytes", 1e-9))
    lines += [f"- Skipped: {reason}." for reason in data["skipped"]]
    return "\n".join(lines).rstrip() + "\n"
