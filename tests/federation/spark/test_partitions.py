"""How a scan is cut into the parts that Spark's workers read. That is settled before the cluster is needed."""

from contextlib import closing
from types import SimpleNamespace

import pytest

import gds
from gds.errors import SqlError
from gds.services.federation.engines import loader
from gds.services.federation.engines.spark import partitions

pytestmark = pytest.mark.slow

KEYED = """
    create table t (id int primary key);
    insert into t select generate_series(1, 30);
    grant select on t to reader;
"""


@pytest.mark.parametrize(("setting", "queries"), [({}, 1), ({"spark_ranges": True}, 3)])
def test_a_large_table_is_read_in_one_query_unless_the_owner_allows_ranges(
    start_site, postgres, monkeypatch, tmp_path, setting, queries
):
    made = []

    def engine(*_, in_ranges):
        def run(evaluation, _):
            with closing(partitions.Partitioner(evaluation, tmp_path, 1, in_ranges=in_ranges)) as cut:
                made.extend(part for scan in cut.partition_scans().values() for part in scan)
            raise SqlError("The cluster would go on from here.")

        return SimpleNamespace(name="Spark", run=run)

    monkeypatch.setattr(loader, "spark_engine", engine)
    monkeypatch.setattr(partitions, "ROWS_OF_A_RANGE", 10)
    source = start_site(resources={"pg": {"url": postgres.url(postgres.create_database(KEYED))}})
    federation = {"federates": {"pg": source.factory}, "spark": "sc://127.0.0.1:1"} | setting
    site = start_site(resources={"all": federation}, remotes={"source": {"url": source.url}})
    with gds.connect(site.factory) as session, pytest.raises(SqlError, match="would go on"):
        session.query("select sum(id // 1) from pg.t").table()
    assert len(made) == queries
