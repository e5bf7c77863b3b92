"""examples/proteins, run as its README says. Only the ports differ."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from tests.servers.programs import free_port

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "proteins"


def best_local_score(sequence, probe="MKWVTFLGDAHCRPEYNQIS"):
    """From the definition: the best alignment that starts at any pair of places, and stops anywhere."""

    @cache
    def starting_at(a, b):
        if a == len(sequence) or b == len(probe):
            return 0
        paired = (2 if sequence[a] == probe[b] else -1) + starting_at(a + 1, b + 1)
        return max(0, paired, starting_at(a + 1, b) - 2, starting_at(a, b + 1) - 2)

    return max(starting_at(a, b) for a in range(len(sequence)) for b in range(len(probe)))


def test_the_protein_query_runs_across_two_sites_and_a_service(postgres, mariadb, tmp_path):
    ports = {str(port): str(free_port()) for port in range(8080, 8084)}
    for file in filter(Path.is_file, EXAMPLE.iterdir()):
        (tmp_path / file.name).write_text(re.sub(r"\b808\d\b", lambda it: ports[it[0]], file.read_text()))
    _, servers, query, shown = re.findall(r"```\w+\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)
    proteins = postgres.create_database((EXAMPLE / "proteins.sql").read_text())
    terms = mariadb.create_database((EXAMPLE / "terms.sql").read_text(), grants=False)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PROTEINS_URL": postgres.url(proteins),
        "TERMS_URL": mariadb.url(terms),
    }
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        log, started = stack.enter_context((tmp_path / "log").open("a")), []
        for line in servers.splitlines():
            started.append(stack.enter_context(subprocess.Popen(shlex.split(line)[:-1], stderr=log, **options)))
            stack.callback(started[-1].kill)
        assert all(it.stdout.readline() for it in started), (tmp_path / "log").read_text()
        header, *rows = subprocess.run(["sh", "-ec", query], check=True, **options).stdout.splitlines()

    sequences = dict(postgres.execute("select * from protein", proteins))
    wanted = [it for (it,) in mariadb.execute("select proteinId from proteinTerm where termId = 'GO:0005942'", terms)]
    assert sorted(rows) == [f"{it},{best_local_score(sequences[it])}" for it in sorted(wanted)]
    assert [header, *sorted(rows)] == shown.splitlines()
    assert header == "proteinId,Blast(p.sequence)"
    assert (tmp_path / "log").read_text().count('"POST /blast ') == len({sequences[it] for it in wanted}) == 5
