"""Loss against fit time: each effort beside the peers' defaults, on public tables or on Parquet files."""

from __future__ import annotations

import importlib.util
import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import mean_poisson_deviance

from gpugbdt import GBDTClassifier, GBDTRegressor

from .case import Data, default_loss
from .tables import KEPT_ASIDE, Table, load

_OURS = "gpugbdt"
_WARM_UP_ROWS = 400


class Settings(NamedTuple):
    device: str
    splits: int
    rows: int | None  # a larger table is sampled down to so many
    threads: int | None  # with 1, times are CPU times
    libraries: list[str] | None
    out: Path


class _Entrant(NamedTuple):
    model: Any
    data: Data
    keywords: Mapping[str, Any] = MappingProxyType({})  # of fit


def _ours(effort: str) -> Callable[[Data, Settings], _Entrant]:
    def make(data: Data, settings: Settings) -> _Entrant:
        common: dict[str, Any] = {"effort": effort, "device": settings.device, "n_jobs": settings.threads}
        if data.task in ("binary", "multiclass"):
            return _Entrant(GBDTClassifier(verbose=False, **common), data)
        loss = "poisson" if data.task == "poisson" else "squared_error"
        return _Entrant(GBDTRegressor(loss=loss, verbose=False, **common), data)

    return make


def _with_text(data: Data) -> tuple[Data, list[int]]:
    """And the categories' places. CatBoost refuses a missing level."""
    names = [name for name in data.X if data.X[name].dtype == "category"]
    X, X_test = (
        t.assign(**{n: t[n].astype(object).fillna("") for n in names}) for t in (data.X, data.X_test)
    )
    return replace(data, X=X, X_test=X_test), [data.X.columns.get_loc(name) for name in names]


def _numbered(data: Data) -> Data:
    """XGBoost and LightGBM refuse some characters in names."""
    X, X_test = (t.set_axis([f"x{j}" for j in range(t.shape[1])], axis=1) for t in (data.X, data.X_test))
    return replace(data, X=X, X_test=X_test)


def _by_task(data: Data, module: Any, name: str, poisson: dict[str, str], **common: Any) -> Any:
    if data.task in ("binary", "multiclass"):
        return getattr(module, f"{name}Classifier")(**common)
    return getattr(module, f"{name}Regressor")(**common | (poisson if data.task == "poisson" else {}))


def _catboost(data: Data, settings: Settings) -> _Entrant:
    import catboost

    data, categories = _with_text(data)
    common: dict[str, Any] = {"verbose": 0, "allow_writing_files": False, "cat_features": categories}
    common |= {
        "thread_count": settings.threads or -1,
        "task_type": "CPU" if settings.device == "cpu" else "GPU",
    }
    return _Entrant(_by_task(data, catboost, "CatBoost", {"loss_function": "Poisson"}, **common), data)


def _chimeraboost(data: Data, settings: Settings) -> _Entrant:
    import chimeraboost

    data, categories = _with_text(data)
    common = {"random_state": 0, "thread_count": settings.threads}
    model = _by_task(data, chimeraboost, "ChimeraBoost", {"loss": "Poisson"}, **common)
    return _Entrant(model, data, {"cat_features": categories or None})


def _lightgbm(data: Data, settings: Settings) -> _Entrant:
    import lightgbm

    model = _by_task(data, lightgbm, "LGBM", {"objective": "poisson"}, verbose=-1, n_jobs=settings.threads)
    return _Entrant(model, _numbered(data))


def _xgboost(data: Data, settings: Settings) -> _Entrant:
    import xgboost

    common = {"enable_categorical": True, "device": settings.device, "n_jobs": settings.threads}
    return _Entrant(_by_task(data, xgboost, "XGB", {"objective": "count:poisson"}, **common), _numbered(data))


_ENTRANTS = {
    _OURS: _ours("normal"),
    "fast": _ours("fast"),
    "best": _ours("best"),
    "catboost": _catboost,
    "chimeraboost": _chimeraboost,
    "lightgbm": _lightgbm,
    "xgboost": _xgboost,
}
_TITLES = {
    _OURS: "gpugbdt", "fast": 'effort="fast"', "best": 'effort="best"', "catboost": "CatBoost",
    "chimeraboost": "ChimeraBoost", "lightgbm": "LightGBM", "xgboost": "XGBoost",
}  # fmt: skip


class _Fits:
    """Each is kept in a file as it ends, so a later run repeats only those of a file that is gone."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.warm = settings, set[tuple[str, str]]()

    def loss_and_seconds(self, library: str, name: str, seed: int, data: Data) -> list[float]:
        settings = self.settings
        path = settings.out / f"quality-{settings.device}-{library}.json"
        kept = json.loads(path.read_text()) if path.exists() else {}
        if (key := f"{name}, {len(data.y)} rows, split {seed}, threads {settings.threads}") not in kept:
            kept[key] = self._measured(library, data)
            path.write_text(json.dumps(kept, indent=0))
        return kept[key]

    def _measured(self, library: str, data: Data) -> list[float]:
        if library != "catboost" and (library, data.task) not in self.warm:  # the others may compile kernels
            self.warm.add((library, data.task))
            model, few, keywords = _ENTRANTS[library](data.head(_WARM_UP_ROWS), self.settings)
            model.fit(few.X, np.unique(few.y, return_inverse=True)[1], **keywords)
        model, data, keywords = _ENTRANTS[library](data, self.settings)
        clock = time.process_time if self.settings.threads == 1 else time.perf_counter
        start = clock()
        model.fit(data.X, data.y, **keywords)
        seconds = clock() - start
        if data.task == "poisson":
            return [float(mean_poisson_deviance(data.y_test, model.predict(data.X_test))), seconds]
        predict = model.predict if data.task == "regression" else model.predict_proba
        return [float(default_loss(data, predict(data.X_test))), seconds]


def row(*cells: Any) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def label(name: str) -> str:
    return name.replace("|", r"\|") + " *" * (name in KEPT_ASIDE)


def lines(tables: dict[str, Table], settings: Settings) -> Iterator[str]:
    """The first library's fit times, and the others' losses and times over its."""
    libraries = settings.libraries or [
        name for name in _ENTRANTS if name in ("fast", "best") or importlib.util.find_spec(name)
    ]
    if unknown := set(libraries) - set(_ENTRANTS):
        raise SystemExit(f"No such library: {sorted(unknown)}. Choose from {list(_ENTRANTS)}.")
    yield row("table", "size", f"{_TITLES[libraries[0]]}, s", *(_TITLES[name] for name in libraries[1:]))
    yield "|---" + "|--:" * (len(libraries) + 1) + "|"
    fits, ratios = _Fits(settings), {}
    for name, table in tables.items():
        splits = [load(table, seed, settings.rows) for seed in range(settings.splits)]
        found = np.array(
            [[fits.loss_and_seconds(one, name, *split) for split in enumerate(splits)] for one in libraries]
        )
        ratios[name] = np.exp(np.log(found / found[0]).mean(axis=1))
        size, seconds = f"{len(splits[0].y):,} x {splits[0].X.shape[1]}", f"{found[0, :, 1].mean():.2f}"
        yield row(label(name), size, seconds, *(f"{loss:.3f}" for loss, _ in ratios[name][1:]))
    aside = [own for name, own in ratios.items() if name in KEPT_ASIDE]
    every = np.array(list(ratios.values()))
    summaries = [("**mean loss**", every[..., 0], ".3f"), ("median loss", every[..., 0], ".3f")]
    summaries += [("mean loss, kept aside (*)", np.array(aside)[..., 0], ".3f")] if aside else []
    for title, values, form in [*summaries, ("**mean fit time**", every[..., 1], ".2f")]:
        average = np.median if title.startswith("median") else geometric_mean
        yield row(title, "", "", *(format(average(column), form) for column in values.T[1:]))
    _chart(every, libraries, settings.out / f"quality-{settings.device}.png")


def _chart(ratios: np.ndarray, libraries: list[str], path: Path) -> None:
    """Loss against fit time. `ratios` is (tables, libraries, loss and time), over the first library's."""
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4.2), layout="constrained")
    ax, ours = figure.subplots(), [name for name in ("fast", _OURS, "best") if name in libraries]
    excess = 100 * (np.quantile(ratios[..., 0], [0.25, 0.5, 0.75], axis=0) - 1)
    times = np.exp(np.log(ratios[..., 1]).mean(axis=0))
    joined = [libraries.index(name) for name in ours]
    ax.plot(times[joined], excess[1, joined], color="C3", lw=1, ls=":")
    for name, time_ratio, (low, median, high) in zip(libraries, times, excess.T, strict=True):
        colour = "C3" if name in ours else "C0"
        ax.errorbar(
            time_ratio, median, [[median - low], [high - median]], fmt="o", color=colour, elinewidth=0.8
        )
        ax.annotate(_TITLES[name], (time_ratio, median), (6, 4), textcoords="offset points", color=colour)
    ax.set_xscale("log")
    ax.margins(x=0.15)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_xlabel(f"Fit time over default {_TITLES[libraries[0]]}'s (geometric mean)")
    ax.set_ylabel("Extra test loss, % (median and quartiles)")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
