"""Turns results into Markdown tables and an SVG chart, and puts them on the performance page."""

import math
import re
import statistics
import sys
from typing import Any

from gpu_rows import GPU_ROWS
from growth import Figures
from model_rows import MODEL_ROWS
from programs import ROOT
from rows import READING_ROWS, Result

PAGE = ROOT / "docs" / "performance.md"
CAPPED = "_avx2"  # Ends the names of the rows and tables that were measured with --max-isa avx2.
MODEL_SECTIONS = [kind + cap for cap in ("", CAPPED) for kind in ("inference", "training")]
NODE_COLUMNS = {
    "nodes": "nodes",
    "load_ms": "load, ms",
    "compile_ms": "MakeCallable, ms",
    "load_mb": "peak after load, MB",
    "compile_mb": "peak after MakeCallable, MB",
}
WORKER_COLUMNS = {
    "workers": "workers",
    "messages": "messages a step",
    "control_messages": "most control messages of an actor",
    "compile_ms": "MakeCallable, ms",
    "us_per_step": "step in one process, us",
    "mpi_us_per_step": "step on MPI ranks, us",
}
ALL_REDUCE_COLUMNS = {
    "ranks": "ranks",
    "kib": "KiB",
    "troupe_us": "Troupe's step, us",
    "mpi_us": "MPI_Allreduce, us",
    "ratio": "MPI's time over Troupe's",
}


def number(value: float) -> str:
    """To three figures."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def cells(result: Result) -> list[str]:
    if result.error or result.skipped:
        return [f"`{result.name}`", result.setting, "failed" if result.error else "skipped", "", "", ""]
    figures = [f"{number(value)} {result.unit}" if value else "" for value in (result.troupe, result.peer)]
    return [f"`{result.name}`", result.setting, *figures, result.peer_name, f"{number(result.ratio)}x"]


def comparison_table(results: list[Result]) -> str:
    rows = [cells(result) for result in results]
    return table(["row", "setting", "Troupe", "fastest peer", "which", "ratio"], rows)


def model_cells(result: Result) -> list[str]:
    name = f"`{result.name.removesuffix(CAPPED)}`"
    if result.error:
        return [name, "failed", "", "", "", "", ""]
    rate = result.flops / result.troupe / 1000
    arithmetic = [number(rate), f"{rate / result.peak_gflops:.0%}"] if rate else ["", ""]
    times = [f"{number(microseconds / 1000)} ms" for microseconds in (result.troupe, result.peer)]
    return [name, *times, result.peer_name, f"{number(result.ratio)}x", *arithmetic]


def model_table(results: list[Result], machine: str) -> str:
    """It has a mean only if every row of its kind was measured."""
    by_name = {result.name.removesuffix(CAPPED): result for result in results}
    names = [name for name in MODEL_ROWS if section_of(name) == section_of(next(iter(by_name)))]
    rows = [model_cells(by_name[name]) for name in names if name in by_name]
    measured = [result for result in results if not result.error]
    if len(measured) == len(names):
        mean = statistics.geometric_mean(result.ratio for result in measured)
        rows.append(["geometric mean", "", "", "", f"{number(mean)}x", "", ""])
    if measured:
        peak = statistics.median(result.peak_gflops for result in measured)
        machine += f" The cores' peak with {measured[0].setting} is {number(peak)} GFLOP/s."
    header = ["row", "Troupe", "fastest peer", "which", "ratio", "GFLOP/s", "share of peak"]
    return f"{table(header, rows)}\n\n{machine}"


def gpu_table(results: list[Result]) -> str:
    text = table(["row", "setting", "Troupe", "JAX", "which", "ratio"], [cells(result) for result in results])
    if all(result.skipped for result in results):
        text += f"\n\n**Nothing has been measured on a GPU.** On this machine {results[0].skipped}."
    return text


def section_of(row: str) -> str:
    """Each has a table of its own, and may be measured without the others."""
    if row in GPU_ROWS:
        return "gpu"
    if model := MODEL_ROWS.get(row.removesuffix(CAPPED)):
        return ("training" if model.is_trained else "inference") + CAPPED * row.endswith(CAPPED)
    if row.startswith("serve_"):
        return "serving"
    return "reading" if any(row == each.name for each in READING_ROWS) else "comparison"


def results_of(report: dict[str, Any], section: str) -> list[Result]:
    return [Result(**row) for name, row in report["rows"].items() if section_of(name) == section]


def count_or_number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else number(value)


def growth_table(columns: dict[str, str], rows: list[Figures]) -> str:
    body = [[count_or_number(row[key]) if key in row else "not measured" for key in columns] for row in rows]
    return table(list(columns.values()), body)


def prediction(rows: list[Figures]) -> str:
    """Extends a straight line through the figures of one process."""
    workers, microseconds, messages = (
        [row[key] for row in rows] for key in ("workers", "us_per_step", "messages")
    )
    step, count = (statistics.linear_regression(workers, values) for values in (microseconds, messages))
    return (
        f"Each further worker adds {number(count.slope)} messages and {number(step.slope)} us to a step "
        f"in one process. **Prediction, not measured:** that line gives 10,000 workers "
        f"{count.slope * 10_000 + count.intercept:,.0f} messages and "
        f"{number((step.slope * 10_000 + step.intercept) / 1000)} ms a step."
    )


def sections(report: dict[str, Any]) -> dict[str, str]:
    """The Markdown for each part of the page that `report` has figures for."""
    texts = {"machine": report["machine"]} if "machine" in report else {}
    if results := results_of(report, "comparison"):
        texts["comparison"] = comparison_table(results)
    for section in MODEL_SECTIONS:
        if results := results_of(report, section):
            texts[section] = model_table(results, report[f"{section}_machine"])
    for section in "reading", "serving":
        if results := results_of(report, section):
            texts[section] = f"{comparison_table(results)}\n\n{report[section + '_machine']}"
    if results := results_of(report, "gpu"):
        texts["gpu"] = gpu_table(results)
    if report["nodes"]:
        texts["nodes"] = growth_table(NODE_COLUMNS, report["nodes"])
    if report.get("all_reduce"):
        texts["all_reduce"] = growth_table(ALL_REDUCE_COLUMNS, report["all_reduce"])
    if report["workers"]:
        texts["workers"] = (
            growth_table(WORKER_COLUMNS, report["workers"]) + "\n\n" + prediction(report["workers"])
        )
    return texts


def chart(report: dict[str, Any]) -> str:
    """A bar for each ratio on a logarithmic axis, from 1."""
    results = [result for result in results_of(report, "comparison") if not result.error]
    bottom = 44 + 22 * len(results)

    def x(ratio: float) -> int:
        return round(260 + 165 * math.log10(min(max(ratio, 0.3), 1000)))

    def text(left: int, top: int, words: str, anchor: str = "start") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{words}</text>'

    shapes = [text(10, 20, "Times better than the fastest peer (log scale).")]
    for ratio in (1, 10, 100, 1000):
        shapes += [
            f'<path d="M{x(ratio)} 36V{bottom}" stroke="#ccc"/>',
            text(x(ratio), bottom + 16, f"{ratio}x", "middle"),
        ]
    for index, result in enumerate(results):
        top, end = 42 + 22 * index, x(result.ratio)
        shapes += [
            text(160, top + 12, result.name, "end"),
            f'<path d="M{x(1)} {top}H{end}v16H{x(1)}z" fill="#2a6fb0"/>',
        ]
        shapes.append(text(max(end, x(1)) + 6, top + 12, f"{number(result.ratio)}x"))
    size = f'width="820" height="{bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])


ROW_NAME = r"(?m)^\| `(\w+)`"


def update_page(report: dict[str, Any]) -> None:
    page = PAGE.read_text()
    for name, markdown in sections(report).items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, rest = page.partition(start)
        old, _, after = rest.partition(end)
        if lost := set(re.findall(ROW_NAME, old)) - set(re.findall(ROW_NAME, markdown)):
            sys.exit(f"{PAGE} is left as it is, since it would lose {', '.join(sorted(lost))}; run those too")
        if rest:
            page = f"{before}{start}\n{markdown}\n{end}{after}"
    PAGE.write_text(page)
    if results_of(report, "comparison"):
        PAGE.with_suffix(".svg").write_text(chart(report))
