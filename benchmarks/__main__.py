"""Runs the cases, each a module of `benchmarks.cases` whose `figures(stage)` measures one kind of work."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from benchmarks import cases, report
from benchmarks.stage import SHAPES, Stage

NAMES = [module.name for module in pkgutil.iter_modules(cases.__path__)]

parser = argparse.ArgumentParser("python -m benchmarks", description="Time the product and its peers in turn.")
parser.add_argument("--case", action="append", choices=NAMES, help="only this case; may be repeated")
parser.add_argument("--shape", action="append", choices=SHAPES, help="only this table; may be repeated")
parser.add_argument("--pairs", type=int, default=5)
parser.add_argument("--narrow", type=Path, metavar="SQL", help="another script that makes the narrow table")
parser.add_argument("--record", action="store_true", help="write the figures into docs/internals/performance.md")
arguments = parser.parse_args()

figures = []
with Stage(arguments.pairs, arguments.shape or list(SHAPES), arguments.narrow) as stage:
    for name in arguments.case or NAMES:
        for figure in importlib.import_module(f"{cases.__name__}.{name}").figures(stage):
            print(report.line(figure), flush=True)
            figures.append(figure)
            if arguments.record:
                report.record(figure)
missed = sum(not figure.is_met for figure in figures)
sys.exit(f"{missed} of {len(figures)} targets are missed." if missed else 0)
