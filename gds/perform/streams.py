"""The streams of one request, in both directions, under the ids that callers give them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.access.rules import is_among
from gds.errors import CallerGone, NoSuchStream, nearest
from gds.perform.input_stream import InputStreamPort
from gds.perform.run import Run
from gds.rows.formats.arrow import ARROW
from gds.rows.formats.base import WriteOptions


class Streams:
    """The input and output streams of one running request."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._ports = {stream.name: InputStreamPort(run, stream) for stream in run.plan.input_streams}
        self._outputs = {result.name for result in run.plan.results}

    def welcomes(self, caller: Caller) -> bool:
        return any(self._is_guest(caller, activity.name) for activity in self.run.plan.activities)

    def admit(self, caller: Caller, stream_id: str) -> None:
        """From then on, the request stops if the caller's credentials are withdrawn."""
        scope = self.run.plan.scope
        if caller.name != scope.caller.name:
            if not self._is_guest(caller, self.name_of(stream_id)):
                raise refusal(caller, f"use the stream '{stream_id}', whose request does not name them")
            self.run.guests.add(caller)
        self.run.provenance.note_other_end(self.name_of(stream_id), caller)

    def _is_guest(self, caller: Caller, name: str) -> bool:
        """What a caller without a token has made, anyone could have."""
        named = (activity.guests for activity in self.run.plan.activities if activity.name == name)
        return self.run.plan.scope.caller.name is None or is_among(caller, next(named, ()))

    def name_of(self, stream_id: str) -> str:
        """The older dialect puts the request's name and a slash before the stream's."""
        if not self.run.plan.in_background:
            raise NoSuchStream("The session's last request has no streams.", hint="End it in an outputStream.")
        request, _, name = stream_id.partition("/")
        is_bare = stream_id in self._outputs or stream_id in self._ports
        return name if request in self.run.plan.names and not is_bare else stream_id

    def read(self, stream_id: str, lossless: bool) -> tuple[Iterator[bytes], str]:
        """The chunks and their media type. With `lossless`, rows come as lossless Arrow whatever their format."""
        name = self._find(stream_id, self._outputs)
        output = self.run.output_of(name)
        if lossless and output.format:
            output = replace(output, format=ARROW, options=WriteOptions(lossless=True))
        return self.run.read(name, output=output), output.media_type

    def intake(self, stream_id: str) -> InputStreamPort:
        name = self._find(stream_id, self._ports, "inputStream")
        # A sender that has nothing to send yet keeps the request alive by asking after it.
        self.run.watchdog.note()
        return self._ports[name]

    def abort(self, stream_id: str, reason: str) -> None:
        name = self._find(stream_id, {*self._outputs, *self._ports})
        self.run.cancellation.cancel(CallerGone(f"The other end of the stream '{name}' gave up: {reason}"))

    def _find(self, stream_id: str, known: Collection[str], kind: str = "stream") -> str:
        if (name := self.name_of(stream_id)) not in known:
            raise NoSuchStream(f"The request has no {kind} '{name}'.", hint=nearest(name, known))
        return name
