"""Queries a resource or a transaction directly, with no site around it."""

from gds.core.cancellation import Cancellation
from gds.rows import batched, text_and_strays


class Collected(list):
    def begin(self, columns):
        self.columns = columns

    write = list.append


def collected(queries, statement):
    queries.query(statement, [], found := Collected(), Cancellation())
    return found


def values_of(queries, statement):
    """The text of the first column."""
    batches = batched(collected(queries, statement))
    return [text for batch in batches for text in text_and_strays(batch[0])[0].to_pylist()]
