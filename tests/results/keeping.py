"""What the tests of kept results share."""

import base64
import time

import gds
from tests import calls

FORMATS = ["csv", "webrowset", "rowset", "jsonl", "arrow", "parquet"]


def numbers(count, columns="i"):
    return f"with recursive n(i) as (select 0 union all select i + 1 from n limit {count}) select {columns} from n"


def delivery(source="rows", name="keep", more=""):
    return f'<deliverToResource name="{name}"><fromLocal from="{source}"/>{more}</deliverToResource>'


def detached(factory, *activities, termination=""):
    """The handle, with no look at how the request fares."""
    return calls.create(
        factory, f"{termination}<o:creationParameters>{calls.document(*activities)}</o:creationParameters>"
    )


def kept(factory, sql, **options):
    result = gds.detach(factory, sql, **options)
    result.wait()
    return result


def get_rows(handle, offset, count, element="csvStream"):
    asked = f"<g:offset>{offset}</g:offset><g:count>{count}</g:count><g:format>{element}</g:format>"
    reply = calls.call(handle, f"<g:getRows>{asked}</g:getRows>")
    data = b"".join(base64.b64decode(block.text) for block in reply.iterfind("{*}block"))
    assert reply.find("{*}end").get("bytes") == str(len(data))
    return data


def files_of(site):
    return list((site.site.settings.server.state_dir / "kept").iterdir())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
