"""Results as a Markdown table and a chart."""

from __future__ import annotations

import importlib.metadata
import math
import platform
import statistics
from pathlib import Path

import joblib

from .measure import Result

_LIBRARIES = (
    "gpugbdt",
    "xgboost",
    "ngboost",
    "chimeraboost",
    "xgboost-cpu",
    "lightgbm",
    "falcata",
    "bonsai-gbt",
    "catboost",
    "scikit-learn",
    "numba",
)


def machine(device: str) -> str:
    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    hardware = f"{joblib.cpu_count()} cores ({platform.machine()})"
    if device != "cpu":
        import cupy

        hardware += ", " + cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    versions = ", ".join(f"{name} {installed[name]}" for name in _LIBRARIES if name in installed)
    return f"{hardware}; Python {platform.python_version()}, {versions}."


def _by_case(results: list[Result]) -> dict[str, dict[str, Result]]:
    cases: dict[str, dict[str, Result]] = {}
    for result in results:
        cases.setdefault(result.case, {})[result.contender] = result
    return cases


def _number(value: float, digits: int = 3) -> str:
    if not math.isfinite(value):
        return ""
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))}f}"


def row(result: Result, ours: Result | None) -> str:
    """A peer's times are followed by their ratio to gpugbdt's, and gpugbdt's by any floor."""

    def timing(name: str, scale: float) -> str:
        seconds = getattr(result, name)
        if name in result.floors:
            return f"{_number(seconds * scale)} (floor {_number(result.floors[name] * scale)})"
        return _number(seconds * scale) + (
            f" ({seconds / getattr(ours, name):.1f}x)" if ours and ours is not result else ""
        )

    memory = " + ".join(f"{mb:,.0f}" for mb in (result.host_mb, result.device_mb) if math.isfinite(mb))
    cells = (
        result.case,
        result.contender,
        timing("fit_seconds", 1),
        timing("predict_seconds", 1e3),
        _number(result.loss, 5),
        memory,
    )
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


_LEGEND = "A figure such as 2.0x is a ratio: the peer's time over gpugbdt's."
HEADER = (
    "| case | library | fit, s | predict, ms | test loss | peak MB (host + GPU) |\n|---|---|--:|--:|--:|--:|"
)


def summary(results: list[Result]) -> list[str]:
    """Each peer's time over gpugbdt's, as geometric means and at worst."""
    cases = [case for case in _by_case(results).values() if "gpugbdt" in case and len(case) > 1]
    peers = list(dict.fromkeys(name for case in cases for name in case if name != "gpugbdt"))
    lines = []
    for label, group in (
        {**{peer: [peer] for peer in peers}, "the fastest peer": peers}.items() if peers else ()
    ):
        parts = []
        for name in ("fit_seconds", "predict_seconds"):
            times = [
                ([getattr(c[p], name) for p in group if p in c], getattr(c["gpugbdt"], name)) for c in cases
            ]
            ratios = [min(theirs) / ours for theirs, ours in times if theirs]
            parts.append(
                f"{name.split('_')[0]} {statistics.geometric_mean(ratios):.2f}x (worst {min(ratios):.2f}x)"
            )
        lines.append(f"- Speed beside {label}: {', '.join(parts)}.")
    return lines


def write(results: list[Result], device: str, stem: Path) -> None:
    cases = _by_case(results)
    rows = [row(result, cases[result.case].get("gpugbdt")) for result in results]
    stem.parent.mkdir(parents=True, exist_ok=True)
    lines = [machine(device), "", _LEGEND, "", HEADER, *rows, "", *summary(results), ""]
    Path(f"{stem}.md").write_text("\n".join(lines))
    _chart(cases, Path(f"{stem}.png"))


def _chart(cases: dict[str, dict[str, Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(name for case in cases.values() for name in case))
    figure = Figure((10, 1.2 + 0.16 * (len(names) + 1) * len(cases)), layout="constrained")
    axes, height = figure.subplots(1, 2, sharey=True), 1 / (len(names) + 1)
    for ax, field in zip(axes, ("fit_seconds", "predict_seconds"), strict=True):
        for i, name in enumerate(names):
            shown = [(y, case) for y, case in enumerate(cases.values()) if name in case]
            ratios = [
                getattr(case[name], field) / getattr(next(iter(case.values())), field) for _, case in shown
            ]
            places = [y + (i - (len(names) - 1) / 2) * height for y, _ in shown]
            ax.bar_label(ax.barh(places, ratios, height, label=name), fmt="%.1f", padding=2, fontsize=7)
        ax.set_xlabel(f"{field.split('_')[0]} time as a multiple of {names[0]}'s")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(cases)), list(cases), parse_math=False)
    axes[0].invert_yaxis()
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(names), frameon=False
    )
    figure.savefig(path, dpi=110)
