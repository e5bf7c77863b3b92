"""One site's update pulls its rows from another's stream: two processes, from PostgreSQL to MariaDB."""

from contextlib import ExitStack
from decimal import Decimal

import pytest

import gds
from tests import calls
from tests.servers.process import gds_serve

pytestmark = pytest.mark.slow

COLUMNS = "(id bigint primary key, gc decimal(6, 3), motif varchar(12))"
PULL = """<gridDataServicePerform>
  <request name="myPullRequest">
    <deliverFromGDT name="d1">
      <fromGDT streamId="otherrequestasynch/d1" mode="{mode}">
        {handle}
      </fromGDT>
      <toLocal name="datatoinsert"/>
    </deliverFromGDT>
    <sqlUpdateStatement name="statement">
      <sqlParameter position="1" from="datatoinsert"/>
      <expression>insert into chromFrag values ? </expression>
    </sqlUpdateStatement>
  </request>
</gridDataServicePerform>"""


@pytest.fixture
def pull(make_database, tmp_path):
    source, target = make_database("postgresql", ""), make_database("mariadb", f"create table chromFrag {COLUMNS}")
    with ExitStack() as stack:
        first = stack.enter_context(gds_serve(source.settings["url"], "--port", 0))
        (tmp_path / "site.toml").write_text(
            'resources.frogs = {{ url = "{url}", write_url = "{write_url}" }}\n'.format(**target.settings)
            + f'remotes.partner.url = "{first.site}"'
        )
        second = stack.enter_context(gds_serve(tmp_path / "site.toml", "--port", 0))
        session = stack.enter_context(gds.connect(second.factory))

        def run(sql, mode="full"):
            handle, rows = calls.create(first.factory), calls.query(sql, output="webRowSetStream")
            calls.perform(handle, f'<request name="otherrequestasynch">{rows}{calls.stream("d1")}</request>')
            return session.perform(PULL.format(handle=handle, mode=mode))

        yield run, target


@pytest.mark.parametrize("mode", ["full", "block"])
def test_the_rows_arrive_exact(pull, mode):
    run, target = pull
    sql = "select 9007199254740992 + i, 0.125, case when i > 1 then 'é]]>' end from generate_series(1, 50000) i"
    assert run(sql, mode) == {"statement": b'<resultStream updateCount="50000"/>'}
    assert target.rows("select * from chromFrag order by id limit 2") == [
        (2**53 + 1, Decimal("0.125"), None),
        (2**53 + 2, Decimal("0.125"), "é]]>"),
    ]


def test_a_failure_at_either_end_commits_nothing(pull):
    run, target = pull
    with pytest.raises(gds.GdsError, match="division by zero"):
        run("select i, 1 / (250000 - i), repeat('a', 12) from generate_series(1, 300000) i")
    with pytest.raises(gds.GdsError, match=r"Row 2, column 'gc': the value '0\.1255' would be rounded"):
        run("values (1, 0.125, ''), (2, 0.1255, '')")
    assert target.rows("select count(*) from chromFrag") == [(0,)]
