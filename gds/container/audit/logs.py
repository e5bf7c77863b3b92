"""The server's log as JSON lines, with one for each request."""

import json
import logging
import sys
from operator import attrgetter

from gds.container.audit import redaction
from gds.container.audit.record import AuditRecord
from gds.container.audit.search import format_time

# A fault's message and a delivery's address can quote a caller's values, so only the audit record has them.
_LOGGED = (
    *("id", "user", "address", "resource", "operation", "outcome", "fault"),
    *("rows", "rows_changed", "bytes_out", "bytes_in", "writes"),
)
_logged_values = attrgetter(*_LOGGED)

requests = logging.getLogger("gds.requests")


def log_request(record: AuditRecord) -> None:
    if record.id and requests.isEnabledFor(logging.INFO):
        facts = dict(zip(_LOGGED, _logged_values(record), strict=True))
        facts["seconds"] = round((record.ended or record.started) - record.started, 4)
        # `info` would also search the stack for its caller.
        (line := logging.LogRecord(requests.name, logging.INFO, "", 0, "request", (), None)).facts = facts
        requests.handle(line)


def to_standard_error(form: str) -> None:
    """`form` is the setting server.log."""
    as_json = form == "json" or (form == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text("%(asctime)s %(levelname)s %(message)s"))
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    requests.setLevel(logging.INFO if as_json else logging.WARNING)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redaction.redact(super().format(record))


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        event = record.msg if (facts := getattr(record, "facts", {})) else super().format(record)
        return json.dumps(
            {"time": format_time(record.created), "level": record.levelname.lower(), "event": event, **facts}
        )
