"""SQLAlchemy's own suite for dialects. GDS_DIALECT_SUITE lists the databases to run it on, with commas."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

POSTGRESQL = """
    create schema test_schema authorization writer;
    grant usage on schema test_schema to reader;
    do $$ begin execute format('grant create on database %I to writer', current_database()); end $$
"""
# So that a run which skips what it should try cannot pass. Many cases need a second schema.
SAMPLED, WHOLE = 801, {"postgresql": 1706, "sqlite": 1137, "mariadb": 783, "mysql": 783}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("system", os.environ.get("GDS_DIALECT_SUITE", "postgresql").split(","))
def test_sqlalchemys_suite_passes(make_database, start_site, system):
    db = make_database(system, "")
    if system == "postgresql":
        db.direct(POSTGRESQL)
    site = start_site(resources={"data": db.settings})
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", f"--dburi=gds+{site.factory}"]
    done = subprocess.run(command, cwd=Path(__file__).with_name("suite"), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr
    least = WHOLE[system] if "GDS_DIALECT_SUITE" in os.environ else SAMPLED
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) >= least
