"""The rows that publishData brings."""

from hashlib import sha256

from gds import markup
from gds.container.access.caller import Caller
from gds.core.cancellation import Cancellation
from gds.errors import TimeLimitExceeded
from gds.markup import Element
from gds.services.distribution.payload import PayloadFormat
from gds.services.distribution.publication import Publication
from gds.services.session.transport import data_in


def publish(publication: Publication, request: Element, caller: Caller) -> None:
    publication.state_machine.check_is_live()
    (office := publication.factory).database()
    context, limits = office.context.for_caller(caller), office.container.limits
    form, data = PayloadFormat.of("".join(markup.texts(request, "format")), request), data_in(request)
    too_slow = TimeLimitExceeded(f"Reading the data took more than {limits.query_seconds:g} s (limits.query_seconds).")
    with (
        Cancellation().or_after(limits.query_seconds, too_slow) as in_time,
        office.container.quotas.semaphore("publish_requests").held(caller.name, in_time),
        context.audited_transfer(
            "publishData", publication.path, "request", publication.path, office.resource
        ) as movement,
        # Any column may reach a subscriber's text column.
        form.rows(movement.passing(iter([data])), context, in_time, keeps_spellings=not form.asks_for_kinds) as rows,
    ):
        request_id, content = "".join(markup.texts(request, "requestId")), form.digest_with(sha256(data).hexdigest())
        movement.rows = publication.take(rows, request_id, content, in_time)
