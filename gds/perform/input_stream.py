"""An input stream as its sender sees it: fed in one piece or in numbered blocks, and answered with the outcome."""

import hashlib
import threading
from typing import NoReturn

from gds.errors import BadMessage, CallerGone, GdsError, NoSuchStream, explained
from gds.perform.inlet import InputActivity
from gds.perform.run import Run, RunStatus

_DIGEST_BYTES = 8


class InputStreamPort:
    """The sender's end of an input stream."""

    def __init__(self, run: Run, inlet: InputActivity) -> None:
        self.blocks = 0
        self.size = 0
        links = [link for activity in run.plan.activities for link in activity.links]
        readers = [link for link in links if link.source == inlet.outputs[0].name]
        self.wants_rows = bool(readers) and all(link.wants_rows for link in readers)
        self._run = run
        self._inlet = inlet
        self._claimed = False
        self._digests = bytearray()
        self._feeding = threading.Lock()

    def claim(self) -> None:
        """Become the stream's one sender, who goes on to `write` and `end`, or to `abandon`."""
        with self._feeding:
            self.check()
            if self._claimed or self.blocks or self._inlet.has_ended:
                raise self._taken()
            self._claimed = True

    def write(self, chunk: bytes) -> None:
        self._run.note_sender()
        try:
            with self._run.watchdog.present():
                self._inlet.write(chunk, self._run.cancellation)
        except Exception as error:
            self._fail(explained(error))
        self.size += len(chunk)

    def end(self) -> None:
        """If the request now needs nothing more from any caller, wait for its outcome."""
        self._inlet.end()
        (run := self._run).note_sender()
        inputs_remain = not all(stream.has_ended for stream in run.plan.input_streams)
        results_remain = any(not result.finished and not run.output_of(result.name).receipt for result in run.results())
        if not (inputs_remain or results_remain):
            run.wait()

    def abandon(self) -> None:
        gone = CallerGone(f"The sender hung up after {self.size} bytes, before the end of the stream.")
        self._run.cancellation.cancel(gone.at(self._inlet.name, self._inlet.line))

    def put_block(self, number: int, data: bytes) -> None:
        digest = hashlib.sha256(data).digest()[:_DIGEST_BYTES]
        with self._feeding:
            self._check_takes_blocks()
            if number <= self.blocks:
                if not self._digests.startswith(digest, (number - 1) * _DIGEST_BYTES):
                    self._contradicted(f"Block {number} has come before, with other bytes.")
            elif self._inlet.has_ended:
                raise BadMessage(f"Block {number} is past the end, which came after block {self.blocks}.")
            elif number > self.blocks + 1:
                raise BadMessage(f"Block {number} would leave a gap.", hint=f"Send block {self.blocks + 1} next.")
            else:
                self.write(data)
                self._digests += digest
                self.blocks += 1

    def put_end(self, blocks: int, size: int) -> None:
        with self._feeding:
            self._check_takes_blocks()
            if (blocks, size) != (self.blocks, self.size):
                self._contradicted(
                    f"The end counts {blocks} blocks and {size} bytes, "
                    f"but {self.blocks} blocks and {self.size} bytes have arrived."
                )
            self._inlet.end()
        self.end()

    def status(self) -> RunStatus:
        status = self._run.status
        self.check()
        return status

    def check(self) -> None:
        """Raise the request's failure, once it has cleaned up."""
        if self._run.cancellation.reason:
            self._run.wait()
        if self._run.error:
            raise self._run.error.at()

    def _check_takes_blocks(self) -> None:
        self.check()
        if self._claimed:
            raise self._taken()

    def _taken(self) -> GdsError:
        return NoSuchStream(f"The stream '{self._inlet.name}' already has a sender.", hint="Run the request again.")

    def _contradicted(self, message: str) -> NoReturn:
        """What has arrived is not what the sender meant, so it must not commit. After the end it is too late."""
        if self._inlet.has_ended:
            raise BadMessage(message)
        self._fail(BadMessage(message, hint="Run the request again."))

    def _fail(self, error: GdsError) -> NoReturn:
        self._run.cancellation.cancel(error.at(self._inlet.name, self._inlet.line))
        self.check()
        raise error
