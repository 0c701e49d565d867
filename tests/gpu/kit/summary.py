"""The short form of the kit's report."""

from collections import Counter
from typing import Any

MOST_LINES, MOST_COLUMNS = 6, 200  # Of a failure. The JSON has all of it.
FIGURES = "  {name:18} Troupe {troupe:,.0f} {unit}; {peer_name}: {peer:,.0f}; {ratio:.2f}x ({setting})"


def excerpt(detail: str) -> list[str]:
    """Starts at the exception's message, if there is a traceback before it."""
    lines = [line for line in detail.splitlines() if line.strip()]
    if lines and lines[0].startswith("Traceback"):
        lines = lines[next((at for at in range(1, len(lines)) if not lines[at].startswith(" ")), 0) :]
    return [f"    {line[:MOST_COLUMNS]}" for line in lines[:MOST_LINES]]


def summarize(report: dict[str, Any]) -> str:
    packed = " and ".join(report["packed_runtimes"])
    lines = [
        f"Troupe {report['commit']} on {', '.join(report['devices'])}",
        f"{report['system']}, {report['cores']} cores; "
        + (f"the kit's {packed}" if packed else "the node's glibc and libstdc++"),
    ]
    for part in ("tests", "benchmarks"):
        counts = Counter(task["outcome"] for task in report[part])
        lines.append(f"{part}: " + (", ".join(f"{count} {word}" for word, count in counts.items()) or "none"))
    for row in report["benchmarks"]:
        if row["outcome"] == "passed":
            lines.append(FIGURES.format(**row["figures"]))
    tasks = report["tests"] + report["benchmarks"]
    for task in tasks:
        if task["outcome"] == "failed":
            lines += [f"FAILED {task['name']}", *excerpt(task["detail"])]
        elif task["outcome"] == "skipped":
            lines.append(f"skipped {task['name']}: {task['detail']}")
    if left_out := [task["name"] for task in tasks if task["outcome"] == "left out"]:
        lines.append(f"Left out for lack of time, so name them in another run: {' '.join(left_out)}")
    return "\n".join([*lines, f"It took {report['seconds']:.0f} s of {report['budget_seconds']:.0f}."])
