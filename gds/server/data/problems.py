"""An error as an HTTP status and a problem document (RFC 9457)."""

import json
from http import HTTPStatus

from gds import errors, markup
from gds.errors import GdsError
from gds.server.routes import Response, status_of

MEDIA_TYPE = "application/problem+json"

# The first that fits wins. `status_of` has those that all routes share.
_STATUSES = {
    errors.SiteBusy: 429,
    errors.TimeLimitExceeded: 504,
    errors.LimitExceeded: 422,
    errors.ValueDoesNotFit: 422,
    errors.SourceFailed: 502,
    errors.TransferFailed: 502,
    errors.ServiceUnreachable: 502,
    errors.IncompleteResult: 502,
    errors.AuditUnavailable: 503,
    errors.DatabaseUnavailable: 503,
    errors.ServerRestarted: 503,
    errors.ServerUnavailable: 503,
    errors.StateUnavailable: 503,
    errors.DiskFull: 507,
}
_SECONDS_BEFORE_RETRY = 5


def problem(error: GdsError, status: int | None = None, *, retry_seconds: float = _SECONDS_BEFORE_RETRY) -> Response:
    """The edge adds the challenge to a 401, if this is the response to an error that a route has raised."""
    status = status or next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), status_of(error))
    # Bytes of an address that are not UTF-8 would be lone surrogates, which strict readers of JSON refuse.
    detail, hint = markup.visible(error.message), markup.visible(error.hint or "")
    facts = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, "code": error.code}
    more = {"subcode": error.subcode, "hint": hint}
    document = json.dumps(facts | {name: value for name, value in more.items() if value}, indent=2)
    headers = [("Retry-After", f"{retry_seconds:.0f}")] if status in (429, 503) else []
    return Response(f"{document}\n".encode(), status, MEDIA_TYPE, headers)
