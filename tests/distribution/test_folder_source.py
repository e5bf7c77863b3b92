"""A folder's file as the table of a subscription."""

from tests.distribution.producing import Producer, run


def test_a_file_is_subscribed_to_like_any_table(start_site, tmp_path):
    (file := tmp_path / "frogs.csv").write_text("id,name\n1,ann\n2,bo\n")
    producer = Producer(start_site(f"files:{tmp_path}"))
    consumption = producer.consumption(subscription := producer.changes(table="frogs.csv", key=["id"]))
    run(subscription)
    file.write_text("id,name\n2,bob\n")
    run(subscription)
    assert producer.drain(consumption)[1] == [("delete", "1", ""), ("update", "2", "bob")]
