"""The server's log as JSON lines, with one for each request."""

import json
import logging
import sys

from gds.container.audit import redaction
from gds.container.audit.record import AuditRecord
from gds.container.audit.search import format_time

# A fault's message and a delivery's address can quote a caller's values, so only the audit record has them.
_LOGGED = (
    *("id", "user", "address", "resource", "operation", "outcome", "fault"),
    *("rows", "rows_changed", "bytes_out", "bytes_in", "writes"),
)

requests = logging.getLogger("gds.requests")


def log_request(record: AuditRecord) -> None:
    if record.id and requests.isEnabledFor(logging.INFO):
        facts = {name: getattr(record, name) for name in _LOGGED}
        facts["seconds"] = round((record.ended or record.started) - record.started, 4)
        requests.info("request", extra={"facts": facts})


def to_standard_error(form: str) -> None:
    """`form` is the setting server.log."""
    as_json = form == "json" or (form == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    requests.setLevel(logging.INFO if as_json else logging.WARNING)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redaction.redact(super().format(record))


class _Json(_Text):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": format_time(record.created), "level": record.levelname.lower(), "event": super().format(record)}
        return json.dumps(line | getattr(record, "facts", {}))
