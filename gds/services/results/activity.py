"""The `deliverToResource` activity."""

from dataclasses import dataclass
from typing import cast

from gds import markup
from gds.container.ogsi.instance import Parent
from gds.container.state import credentials
from gds.core.cancellation import Cancellation
from gds.errors import GdsError, LimitExceeded, SiteBusy
from gds.markup import Element
from gds.perform.activity import Context, Output, Scope
from gds.perform.engine import Engine
from gds.perform.plan import Plan
from gds.perform.quotas import one_more
from gds.perform.run import RunStatus
from gds.perform.transactions import RequestTransaction
from gds.perform.wiring import CountedInput
from gds.services.results.creation import Detachable
from gds.services.results.service import KeptResult
from gds.services.results.settings import ResultLimits
from gds.services.results.store import kept_policy
from gds.soap import addresses
from gds.soap.lifetime import TerminationWindow

# The content by which a factory tells a kept result from a session.
KEPT = b"kept result"
_LONGEST_SQL = 10_000


class DeliverToResource(Detachable):
    """The activity that keeps rows at the site, as a new service."""

    element = "deliverToResource"
    destination = "kept result"
    schema = """
        <xsd:element name="fromLocal" type="dai:InputType"/>
        <xsd:element name="keepSeconds" minOccurs="0">
          <xsd:simpleType>
            <xsd:restriction base="xsd:decimal"><xsd:minExclusive value="0"/></xsd:restriction>
          </xsd:simpleType>
        </xsd:element>
        <xsd:element name="output" type="dai:OutputType" minOccurs="0"/>"""

    def __init__(self, node: Element, scope: Scope) -> None:
        super().__init__(node, scope)
        longest, asked = scope.limits.longest_kept_seconds, markup.texts(node, "keepSeconds")
        self._seconds = float(asked[0]) if asked else min(ResultLimits.of(scope.limits).kept_seconds, longest)
        if self._seconds > longest:
            raise LimitExceeded(
                f"A result is kept for at most {longest:.0f} s at a time (limits.longest_kept_seconds).",
                hint="Ask for less, and renew it.",
            )
        link = CountedInput(node[0].get("from", ""), markup.line_of(node[0]), wants_rows=True)
        self.inputs, self._counter = (link,), link.counter
        self._sql = _sql_of(link.source, node)
        self.outputs = (Output.receipt_of(node, "output"),)
        self._detached: KeptResult | None = None

    def start_detached(self, engine: Engine, plan: Plan, termination_time: Element | None) -> KeptResult:
        container, window = self.scope.container, None
        if termination_time is not None:
            window = kept_policy(container.limits).first(termination_time, container.clock())
        self.in_background = True
        kept = self._detached = self._create(window)

        def on_change(_: RunStatus, error: GdsError | None) -> None:
            if error:
                kept.fail(error)

        try:
            (run := engine.admit(plan, RequestTransaction(plan.scope.resource), on_change)).start()
        except BaseException:
            container.end(kept, "was refused")
            raise
        kept.depend_on(run.cancellation, run.wait)
        return kept

    def run(self, context: Context) -> None:
        kept = self._detached or self._create(None)
        context.hold(_ResultSink(kept, context.cancellation, is_detached=bool(self._detached)))
        kept.depend_on(context.cancellation)
        kept.fill(context.read_rows(self.inputs[0]))
        context.write(self.outputs[0], kept.handle.encode())

    def _create(self, window: TerminationWindow | None) -> KeptResult:
        container, limits = self.scope.container, ResultLimits.of(self.scope.limits)
        # Also one that is made from another kept result belongs to the factory, so it can outlive that.
        factory = cast(Parent, container.deployed[addresses.factory(self.scope.name)])
        if factory.counts["kept result"] >= limits.kept_results:
            raise SiteBusy(
                f"The resource already has {limits.kept_results} kept results (limits.kept_results).",
                hint="Discard those that you no longer need.",
            )
        latest = container.clock() + limits.query_seconds + self._seconds
        granted = window or TerminationWindow(latest, latest)
        with one_more(container, caller := self.scope.caller, KEPT, "kept_results", "kept results"):
            kept = cast(KeptResult, container.create_within(factory, caller, granted, KEPT))
        self.destination = kept.handle
        kept.begin(None if window else self._seconds, self._sql, self._counter)
        return kept


def _sql_of(output: str, sibling: Element) -> str:
    """The query that is written in the document for that output, if one is. It may be the owner's, with a secret."""
    query = "../*[local-name() = 'sqlQueryStatement'][*[last()]/@name = $name]"
    sql = str(sibling.xpath(f"string({query}/*[local-name() = 'expression'][not(@encoding)])", name=output)).strip()
    return (shown := credentials.hide_in_text(sql))[:_LONGEST_SQL] + "…" * (len(shown) > _LONGEST_SQL)


@dataclass(frozen=True)
class _ResultSink:
    kept: KeptResult
    cancellation: Cancellation
    is_detached: bool

    def commit(self) -> None:
        self.kept.complete()

    def abort(self) -> None:
        """A detached request reports its own outcome. Any other has a session for that, and need leave nothing."""
        if not self.is_detached:
            cause = f" ({reason.message.rstrip('.')})" if (reason := self.cancellation.reason) else ""
            self.kept.container.end(self.kept, f"was lost with its request{cause}")
