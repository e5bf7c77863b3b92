"""Reads a query into an Arrow table with one library, and writes the seconds of that call to standard error.

Arguments: the library, the address, the query, and perhaps a file for the table. The call includes connecting. It
includes neither starting Python nor importing, which a first, small call has done.
"""

import sys
import time

import pyarrow as pa


def with_gds(factory: str, query: str) -> pa.Table:
    import gds

    with gds.connect(factory) as session:
        return session.query(query).table()


def with_connector_x(url: str, query: str) -> pa.Table:
    import connectorx

    return connectorx.read_sql(url, query, return_type="arrow")


def with_adbc(url: str, query: str) -> pa.Table:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table()


def main(library: str, address: str, query: str, file: str | None = None) -> None:
    read = {"gds": with_gds, "connector-x": with_connector_x, "ADBC": with_adbc}[library]
    read(address, f"{query} limit 1000")
    start = time.perf_counter()
    table = read(address, query)
    print(time.perf_counter() - start, file=sys.stderr)
    if file:
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
