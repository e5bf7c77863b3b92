"""The server's end of `macros`: it makes the calls that DuckDB's process asks for."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from gds.core.cancellation import Cancellation
from gds.core.settings import MEGABYTE
from gds.errors import LimitExceeded, Terminated, explained
from gds.services.federation.evaluation import Evaluation
from gds.services.federation.functions.base import result_type
from gds.services.federation.functions.calls import Calls
from gds.services.federation.functions.macros import LONGEST_QUESTION, Macro, Macros, briefly
from gds.transport.sockets import cut


@contextmanager
def answering(evaluation: Evaluation, folder: Path, disk_megabytes: int) -> Iterator[Macros]:
    """A call that fails makes the process fail, and is then what the block raises. No call outlasts it."""
    if not (functions := evaluation.plan.functions):
        yield Macros()
        return
    macros = [Macro(it.name, it.parameters, result_type(it)) for it in functions]
    over, ended = Cancellation(), Terminated("The query has ended.")

    def serve() -> None:
        with ExitStack() as stack:
            try:
                stack.enter_context(over.calling(lambda: cut(listener)))
                wire = stack.enter_context(listener.accept()[0])
                stack.enter_context(over.calling(lambda: cut(wire)))
                with closing(Calls(evaluation, folder / "calls.sqlite", disk_megabytes)) as calls:
                    _answer(wire, evaluation, calls, over)
            except Exception as error:
                # Before the process can notice, so that this is the reason that stands.
                over.cancel(over.reason or explained(error))

    with socket.socket(socket.AF_UNIX) as listener, evaluation.cancellation.calling(lambda: over.cancel(ended)):
        with briefly(path := folder / "calls") as address:
            listener.bind(address)
        listener.listen()
        (server := threading.Thread(target=serve, name="functions", daemon=True)).start()
        try:
            yield Macros(macros, path)
        finally:
            over.cancel(ended)
            server.join()
            if over.reason is not ended:
                over.check()


def _answer(wire: socket.socket, evaluation: Evaluation, calls: Calls, over: Cancellation) -> None:
    # If the process has gone, its status says why.
    with suppress(ConnectionError), wire.makefile("rb") as questions:
        while (line := questions.readline(LONGEST_QUESTION)).endswith(b"\n"):
            index, some = json.loads(line)
            results = calls.results(evaluation.plan.functions[index], list(map(tuple, some)), over)
            wire.sendall(json.dumps(results).encode() + b"\n")
        if len(line) == LONGEST_QUESTION:
            raise LimitExceeded(f"The arguments of a call take more than {LONGEST_QUESTION // MEGABYTE} MB.")
