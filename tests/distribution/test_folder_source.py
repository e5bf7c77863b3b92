"""A folder's file as the table of a subscription."""

import pytest

import gds
from gds.errors import BadMessage
from tests.distribution.producing import Producer, run


def test_a_file_is_subscribed_to_like_any_table(start_site, tmp_path):
    (file := tmp_path / "frogs.csv").write_text("id,name\n1,ann\n2,bo\n")
    producer = Producer(start_site(f"files:{tmp_path}"))
    consumption = producer.consumption(subscription := producer.changes(table="frogs.csv", key=["id"]))
    run(subscription)
    file.write_text("id,name\n2,bob\n")
    run(subscription)
    assert producer.drain(consumption)[1] == [("delete", "1", ""), ("update", "2", "bob")]


@pytest.mark.parametrize("table", ["late.csv", "*.csv"])
def test_a_subscription_has_the_columns_that_the_schema_does_not_know(start_site, tmp_path, table):
    (tmp_path / "late.csv").write_text("id,,name\n" + f"1,,{'x' * 50}\n" * 25_000 + "2,5,y\n")
    producer = Producer(start_site(f"files:{tmp_path}"))
    consumption = producer.consumption(subscription := producer.changes(table=table, key=["id"], filter="id = 2"))
    run(subscription)
    assert [row[1:] for row in producer.drain(consumption)[-1]] == [("2", "5", "y")]


def test_a_folder_is_not_replicated(start_site, tmp_path, make_sqlite):
    (tmp_path / "frogs.csv").write_text("id,name\n1,ann\n")
    url = f"sqlite:///{make_sqlite('create table other (id integer)')}"
    site = start_site(resources={"lab": {"url": f"files:{tmp_path}"}, "copy": {"url": url, "write_url": url}})
    with pytest.raises(BadMessage, match="only databases can be replicated"):
        gds.Jobs(site.url).replicate("lab", "copy", "frogs.csv")
