"""A feature with a setting, a limit and a table of its own."""

from sqlalchemy import select

from gds.container.access.control import refusal
from gds.errors import LimitExceeded
from gds.server.routes import Response, Route
from gds_probe.settings import NoteLimits
from gds_probe.state_tables import notes


class Notes(Route):
    path = "/notes"
    methods = ("POST",)

    def answer(self, request):
        if not self.container.access.may(request.caller, "add notes"):
            raise refusal(request.caller, "add notes", "note_takers in [server]")
        if len(request.body) > (most := NoteLimits.of(self.container.limits).note_bytes):
            raise LimitExceeded(f"A note has at most {most} bytes (limits.note_bytes).")
        with self.container.state.transaction() as state:
            state.execute(notes.insert().values(text=request.body.decode()))
            return Response(",".join(state.scalars(select(notes.c.text).order_by(notes.c.id))).encode())
