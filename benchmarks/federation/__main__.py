"""Runs the federation's cases."""

import argparse
import sys

from benchmarks import report
from benchmarks.federation import joins
from benchmarks.stage import Stage

CASES = {"million": joins.million, "ten_million": joins.ten_million}

parser = argparse.ArgumentParser("python -m benchmarks.federation", description="Time a join across two sites.")
parser.add_argument("--case", action="append", choices=CASES, help="only this case; may be repeated")
parser.add_argument("--pairs", type=int, default=5)
arguments = parser.parse_args()

figures = []
with Stage(arguments.pairs, [], None) as stage:
    for name in arguments.case or CASES:
        for figure in CASES[name](stage):
            print(report.line(figure), flush=True)
            figures.append(figure)
missed = sum(not figure.is_met for figure in figures)
sys.exit(f"{missed} of {len(figures)} targets are missed." if missed else 0)
