"""One SQL query over many services.

`service` and `perform_engine` give each request a `database`. For a query, `planning` makes a `plan` from the `schema`.
One of the `engines` runs it, as an `evaluation`, with `fetching` to bring the rows from the `sources`.
"""
