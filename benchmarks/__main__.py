"""Times fit (binning included) and predict beside the installed peers, and writes a table and a chart."""

from __future__ import annotations

import argparse
import functools
import importlib
import os
import pkgutil
import tempfile
from pathlib import Path

import joblib

from gpugbdt.backends.devices import choose_backend

from . import report, serving, startup, suites
from .case import Case
from .measure import Result, measure
from .parquet import from_parquet
from .peers import matched


def run(cases: list[Case], libraries: list[str] | None, device: str) -> list[Result]:
    results = []
    print(report.machine(device), report.HEADER, sep="\n\n")
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            data_file, ours = Path(folder, "data"), None
            joblib.dump(case.data(), data_file)
            for contender in (name for name in case.contenders if not libraries or name in libraries):
                try:
                    results.append(measure(case, contender, data_file, device))
                except Exception as error:
                    if contender == "gpugbdt":
                        raise
                    print(f"| {case.name} | {contender} | not run: {str(error).strip().splitlines()[:1]} |")
                    continue
                ours = results[-1] if contender == "gpugbdt" else ours
                print(report.row(results[-1], ours), flush=True)
    print("", *report.summary(results), sep="\n")
    return results


def _judge(args: argparse.Namespace) -> None:
    from . import intervals, quality, tables

    found = tables.in_folder(Path(args.parquet), args.target) if args.parquet else tables.TABLES
    if unknown := set(args.cases or ()) - set(found):
        raise SystemExit(f"No such table: {sorted(unknown)}. Choose from {list(found)}.")
    settings = quality.Settings(
        args.device or "cpu", args.splits, args.rows, args.threads, args.libraries, args.out
    )
    args.out.mkdir(parents=True, exist_ok=True)
    lines, suite = [report.machine(settings.device), ""], quality if args.suite == "quality" else intervals
    print(*lines, sep="\n")
    for line in suite.lines({name: found[name] for name in args.cases or found}, settings):
        print(line, flush=True)
        lines.append(line)
    (args.out / f"{args.suite}-{settings.device}.md").write_text("\n".join([*lines, ""]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suite",
        nargs="?",
        default="shapes",
        choices=[
            *(m.name for m in pkgutil.iter_modules(suites.__path__)),
            "quality",
            "intervals",
            "startup",
            "serving",
        ],
    )
    parser.add_argument("--cases", nargs="+", help="run only these cases of the suite")
    parser.add_argument("--libraries", nargs="+", help="run only these, such as: gpugbdt xgboost")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the CPU, and then any GPU")
    parser.add_argument(
        "--parquet", help="your own table, instead of a suite; for quality, a folder of tables"
    )
    parser.add_argument("--target", default="target", help="its target column")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), help="folder for the results")
    parser.add_argument("--splits", type=int, default=3, help="quality: how many of each table")
    parser.add_argument("--rows", type=int, help="quality: sample larger tables down to so many")
    parser.add_argument("--threads", type=int, help="quality: for each library. With 1, times are CPU times")
    args = parser.parse_args()
    os.environ["GPUGBDT_ALWAYS_COMPILE"] = "1"  # or, with an empty cache, a warm-up would run on NumPy
    if args.suite == "startup":
        startup.run(args.device or "cpu")
        return
    if args.suite == "serving":
        serving.run(args.cases, args.libraries, args.device or choose_backend("auto").name.split(":")[0])
        return
    if args.suite in ("quality", "intervals"):
        _judge(args)
        return
    for device in (
        [args.device] if args.device else dict.fromkeys(["cpu", choose_backend("auto").name.split(":")[0]])
    ):
        if args.parquet:
            name, data = Path(args.parquet).stem, functools.partial(from_parquet, args.parquet, args.target)
            cases = [Case(name, data, matched(device, every_peer=True))]
        else:
            name, cases = args.suite, importlib.import_module(f"{suites.__name__}.{args.suite}").cases(device)
        if unknown := set(args.cases or ()) - {case.name for case in cases}:
            parser.error(f"no such case: {sorted(unknown)}. Choose from {[case.name for case in cases]}.")
        results = run(
            [case for case in cases if not args.cases or case.name in args.cases], args.libraries, device
        )
        if results:
            report.write(results, device, args.out / f"{name}-{device}")
            print(f"\nWrote {args.out / name}-{device}.md and .png")


if __name__ == "__main__":
    main()
