"""The rows that publishData brings."""

import pybase64

from gds import documents, markup
from gds.access.caller import Caller
from gds.cancellation import Cancellation
from gds.distribution.publication import Publication
from gds.errors import BadMessage, TimeLimitExceeded, nearest
from gds.formats.base import Reading
from gds.markup import Element
from gds.ogsi.service import argument


def publish(publication: Publication, request: Element, caller: Caller) -> None:
    publication.course.check_is_live()
    (office := publication.factory).database()
    means, name = office.means.of(caller), next(iter(markup.texts(request, "format")), "").lower() or "webrowset"
    if name not in documents.ROW_INPUTS:
        raise BadMessage(f"There is no format '{name[:60]}'.", hint=nearest(name, documents.ROW_INPUTS))
    try:
        data = pybase64.b64decode("".join((argument(request, "data").text or "").split()), validate=True)
    except ValueError:
        raise BadMessage("The data is not base64.") from None
    decode, limits = office.scope.formats[documents.ROW_INPUTS[name]].decode, office.container.limits
    assert decode
    too_slow = TimeLimitExceeded(f"Reading the data took more than {limits.query_seconds:g} s (limits.query_seconds).")
    with (
        Cancellation().or_after(limits.query_seconds, too_slow) as in_time,
        means.moving("publishData", publication.path, "request", publication.path, office.resource) as movement,
    ):
        reading = Reading(means.spool, limits, in_time, {"delimiter": "\t"} if name == "tsv" else {})
        rows = decode(movement.passing(iter([data])), reading)
        movement.rows = publication.take(rows, "".join(markup.texts(request, "requestId")), in_time)
