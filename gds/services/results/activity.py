"""Delivery to a new resource."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from gds import markup
from gds.container.ogsi.instance import Parent
from gds.core.cancellation import Cancellation
from gds.errors import LimitExceeded, SiteBusy
from gds.markup import Element
from gds.perform.activity import Activity, Context, Input, Output, Scope
from gds.perform.instance_quotas import one_more
from gds.soap import addresses
from gds.soap.lifetime import TerminationWindow

if TYPE_CHECKING:
    from gds.services.results.service import KeptResult

# The content by which a factory tells a kept result from a session.
KEPT = b"kept result"


class DeliverToResource(Activity):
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
        self._seconds = float(asked[0]) if asked else min(scope.limits.kept_seconds, longest)
        if self._seconds > longest:
            raise LimitExceeded(
                f"A result is kept for at most {longest:.0f} s at a time (limits.longest_kept_seconds).",
                hint="Ask for less, and renew it.",
            )
        self.inputs = (Input.of(node[0], wants_rows=True),)
        self.outputs = (Output.receipt_of(node, "output"),)
        self._detached: KeptResult | None = None

    def detach(self, asked: Element | None) -> "KeptResult":
        """Make the resource before the request starts, to stand for it. `asked` is a terminationTime."""
        container = self.scope.container
        self.in_background = True
        self._detached = self._create(None if asked is None else container.kept_policy.first(asked, container.clock()))
        return self._detached

    def run(self, context: Context) -> None:
        kept = self._detached or self._create(None)
        context.hold(_Held(kept, context.cancellation, is_detached=bool(self._detached)))
        kept.depend_on(context.cancellation)
        kept.fill(context.read_rows(self.inputs[0]))
        context.write(self.outputs[0], kept.handle.encode())

    def _create(self, window: TerminationWindow | None) -> "KeptResult":
        container, limits = self.scope.container, self.scope.limits
        # Also one that is made from another kept result belongs to the factory, so it can outlive that.
        factory = cast(Parent, container.deployed[addresses.factory(self.scope.name)])
        if factory.counts["kept result"] >= limits.kept_results:
            raise SiteBusy(
                f"The resource already has {limits.kept_results} kept results (limits.kept_results).",
                hint="Discard those that you no longer need.",
            )
        latest = container.clock() + limits.query_seconds + self._seconds
        with one_more(container, caller := self.scope.caller, KEPT, "kept_results", "kept results"):
            kept = cast(
                "KeptResult",
                container.create_within(factory, caller, window or TerminationWindow(latest, latest), KEPT),
            )
        self.destination = kept.handle
        kept.begin(None if window else self._seconds)
        return kept


@dataclass(frozen=True)
class _Held:
    kept: "KeptResult"
    cancellation: Cancellation
    is_detached: bool

    def commit(self) -> None:
        self.kept.complete()

    def abort(self) -> None:
        """A detached request reports its own outcome. Any other has a session for that, and need leave nothing."""
        if not self.is_detached:
            cause = f" ({reason.message.rstrip('.')})" if (reason := self.cancellation.reason) else ""
            self.kept.container.end(self.kept, f"was lost with its request{cause}")
