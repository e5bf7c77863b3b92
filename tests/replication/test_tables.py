"""Tables in every mode: what arrives, and what readers see."""

from tests.replication.following import EVERY_FROG, FROGS, catalogue, items, refreshed
from tests.servers.programs import eventually


def test_a_job_without_a_schedule_runs_once_and_makes_the_table_with_its_key(pair):
    both = pair(FROGS)
    state = (job := both.job("frogs")).wait()
    assert (state.status, state.rows_moved) == ("COMPLETED", 3)
    assert both.target.rows(EVERY_FROG) == both.source.rows(EVERY_FROG)
    assert both.target.rows("select name from pragma_table_info('frogs') where pk") == [("id",)]
    both.source.direct("delete from frogs where id = 2")
    refreshed(job)
    assert both.target.rows(EVERY_FROG) == [(1, "tree"), (3, None)]
    assert items(job, "source", "target", "run", "rows", "totalRows") == [("frogs", "frogs", "2", "2", "5")]
    eventually(lambda: catalogue(both.site, "heldIn", "of") == [("frogs", None)])
