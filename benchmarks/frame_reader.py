"""Reads a query into a data frame some times over, and writes the seconds of those calls to standard error.

Arguments: the library, a factory or a PostgreSQL URL, the query, and the count. It prints a digest of the frame. A
first, small call has connected and imported. pandas gets an engine, and Polars a bare connection, as each advises.
"""

import hashlib
import sys
import time
from functools import partial
from pathlib import Path


def reader(library: str, address: str) -> partial:
    is_ours = address.startswith("http")
    if library == "pandas":
        # pandas is kept out of our own environment, so it comes from that of the peers.
        sys.path += map(str, Path(__file__).parents[1].glob(".tools/peers/lib/*/site-packages"))
        import pandas as pd
        import sqlalchemy

        url = f"gds+{address}" if is_ours else address.replace("://", "+psycopg2://", 1)
        return partial(pd.read_sql, con=sqlalchemy.create_engine(url))
    import polars as pl
    import psycopg2

    import gds

    return partial(pl.read_database, connection=(gds.dbapi if is_ours else psycopg2).connect(address))


def main(library: str, address: str, query: str, times: str) -> None:
    read = reader(library, address)
    read(f"select * from ({query}) as first limit 1000")
    start = time.perf_counter()
    for _ in range(int(times)):
        frame = read(query)
    print(time.perf_counter() - start, file=sys.stderr)
    every = frame[:: len(frame) // 1000 + 1]
    rows = every.to_numpy().tolist() if library == "pandas" else every.rows()
    print(frame.shape, hashlib.sha256(repr(rows).encode()).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
