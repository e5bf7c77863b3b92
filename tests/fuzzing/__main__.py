"""Fuzzes one parser: `python -m tests.fuzzing NAME [libFuzzer's options]`. It needs the package atheris.

It goes on past an exception, prints the first input for each place that raises one, and then exits with 1.
"""

import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gds"]):
    from tests.fuzzing.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"Name one of: {' '.join(TARGETS)}")
target, places = TARGETS[sys.argv[1]], set()


def run(data):
    try:
        target.run(data)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        if (place := (type(error), frame.filename, frame.lineno)) not in places:
            places.add(place)
            print(f"FOUND {data!r}\n{traceback.format_exc(-4)}", flush=True)


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(target.seeds):
        Path(corpus, str(number)).write_bytes(seed)
    options = ["-max_total_time=180", "-timeout=20", "-print_final_stats=1", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], corpus, *options], run)
    try:
        atheris.Fuzz()
    except SystemExit as ended:
        sys.exit(ended.code or bool(places))
