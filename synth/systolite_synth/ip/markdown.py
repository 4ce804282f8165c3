"""Tables for the generated guides, the manual and the benchmarks."""

from collections.abc import Iterable


def table(heading: str, rows: Iterable[tuple[object, ...]]) -> str:
    lines = [f"| {heading} |", "|" + "---|" * len(heading.split("|"))]
    return "\n".join(lines + [f"| {' | '.join(map(str, row))} |" for row in rows])
