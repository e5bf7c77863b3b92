"""Exact push-down: the parts of a query that a source can answer just as DuckDB would, so that nobody checks again.

`blocks` reads each SELECT. `expressions` and `queries` translate its parts, with a class of `dialects` for each kind of
source. `whole_query` sends all of a query to one source, and `rewriting` replaces parts of any other.

Where a source may hold a value that it treats differently, its statement has a guard, which makes it fail on meeting
one. The query is then planned again without this package.
"""
