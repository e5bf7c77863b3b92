"""Prints a query's rows from Trino as CSV. Trino's own client would add the start of a Java process to its time."""

import csv
import json
import sys
from http.client import HTTPConnection


def query(port: int, sql: str, seconds: int = 120) -> list[list[object]]:
    """The columns' names, and then the rows. Raises TimeoutError if Trino has not finished in that time."""
    connection, rows, columns = HTTPConnection("127.0.0.1", port, timeout=120), [], []
    connection.request(
        "POST", "/v1/statement", sql, {"X-Trino-User": "bench", "X-Trino-Session": f"query_max_run_time={seconds}s"}
    )
    while True:
        reply = json.load(connection.getresponse())
        if "error" in reply:
            if reply["error"]["errorName"] == "EXCEEDED_TIME_LIMIT":
                raise TimeoutError(sql)
            sys.exit(f"Trino says: {reply['error']['message']}")
        rows += reply.get("data", [])
        columns = reply.get("columns", columns)
        if "nextUri" not in reply:
            break
        connection.request("GET", reply["nextUri"].removeprefix(f"http://127.0.0.1:{port}"))
    connection.close()
    return [[it["name"] for it in columns], *rows]


if __name__ == "__main__":
    csv.writer(sys.stdout, lineterminator="\n").writerows(query(int(sys.argv[1]), sys.argv[2]))
