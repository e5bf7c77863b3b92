"""Applies a form once, although a double click or a lost reply makes a browser send it again.

Each form has a random field, `submission`. The first request with that value and the same other fields is recorded in
the state database, which all the site's servers share, before it acts. A later one gets the first's answer.
"""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from gds.errors import DiskFull, ResultNotReady, StateUnavailable
from gds.server.pages import Answer, Page
from gds_registry.console.request import ConsoleRequest
from gds_registry.console.state_tables import form_submissions as submissions

# They write to no resource and steer no work.
_REPEATABLE = ("query", "edit", "command", "download", "sign_in", "sign_out")
# They must work on a full disk too.
_STOPPING = ("cancel", "stop", "destroy", "drop")
_SECONDS_REMEMBERED = 30 * 86400
_MOST_FOR_A_USER = 1000
_SECONDS_TO_WAIT = 15


def once(request: ConsoleRequest, act: Callable[[], Answer]) -> Answer:
    """`act` answers with a redirect if it has done what the form asks, and with a 4xx status if it has refused."""
    action, state = request.form.get("action"), request.container.state
    if "submission" not in request.form or action in _REPEATABLE:
        return act()
    sent = json.dumps([request.caller.name, request.path, sorted(request.form.items())])
    digest = hashlib.sha256(sent.encode()).hexdigest()
    try:
        if earlier := _claim_or_await(request, digest):
            return earlier
    except (DiskFull, StateUnavailable):
        if action not in _STOPPING:
            raise
        return act()
    answer, this = act(), submissions.c.digest == digest

    def note_answer() -> None:
        with state.transaction() as database:
            if isinstance(answer, Page) and answer.status == 303:
                database.execute(submissions.update().where(this).values(redirect=json.dumps(answer.headers)))
            elif isinstance(answer, Page) and answer.status < 500:
                database.execute(submissions.delete().where(this))

    state.write_eventually(note_answer)
    return answer


def _claim_or_await(request: ConsoleRequest, digest: str) -> Page | None:
    """None if this request is the one to act."""
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while time.monotonic() < deadline:
        with suppress(IntegrityError), request.container.state.transaction() as database:
            first = database.execute(submissions.select().where(submissions.c.digest == digest)).first()
            if not first:
                name, now = request.caller.name or "", request.container.clock()
                theirs, received = submissions.c.name == name, submissions.c.received
                oldest = select(received).where(theirs).order_by(received.desc()).offset(_MOST_FOR_A_USER).limit(1)
                is_old = (received < now - _SECONDS_REMEMBERED) | (received <= oldest.scalar_subquery())
                database.execute(submissions.delete().where(theirs, is_old))
                database.execute(submissions.insert().values(digest=digest, name=name, received=now))
                return None
            if first.redirect:
                headers = [
                    (name, f"{value}?repeated" if name == "Location" else value)
                    for name, value in json.loads(first.redirect)
                ]
                return Page(b"", 303, headers=headers)
        time.sleep(0.05)
    raise ResultNotReady(
        "This form had been sent already, and it is not known what came of that. It was not applied again.",
        hint="Look at Sessions, or at the data. To send it anew, load its page again.",
    )
