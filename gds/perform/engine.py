"""The perform engine of one resource: checks, plans and admits its sessions' requests."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from gds import markup
from gds.container.access.caller import Caller
from gds.container.state import credentials
from gds.core import plugins
from gds.errors import BadDocument, BadSetting, GdsError, LimitExceeded, NotPermitted
from gds.markup import Element
from gds.perform import document
from gds.perform.activity import Scope
from gds.perform.admission import Admission
from gds.perform.language import Language, unify
from gds.perform.plan import Plan, plan
from gds.perform.plan_cache import PlanCache
from gds.perform.run import OnChange, Run, RunStatus
from gds.perform.transactions import LongTransaction, RequestTransaction
from gds.resources.base import PerUser, Resource


class Engine:
    """The perform engine of one resource."""

    # Whether `scope_for` gives a caller the same each time, so that a plan holds for their next request too.
    keeps_plans = True

    def __init__(self, scope: Scope, logins: Mapping[str, Resource]) -> None:
        """`scope` is the site's own. `logins` has the resource again for each user with a login of their own."""
        self.scope = scope
        self.logins = logins
        self._is_per_user = isinstance(scope.resource, PerUser)
        self.language = Language(plugins.load_all("activities"), scope)
        self._plans = PlanCache(self.language.activities.values() if self.keeps_plans else ())
        self._published: dict[str, Element] = {}
        for path in scope.settings.requests:
            try:
                self._publish(path)
            except (GdsError, OSError) as error:
                raise BadSetting(f"resources.{scope.name}.requests: {path}: {error}") from None

    def scope_for(self, caller: Caller) -> Scope:
        scope, may_use = self.scope, partial(self.scope.container.access.may_use, caller)
        resource = self.logins.get(caller.name or "", scope.resource)
        if self._is_per_user:
            resource = cast(PerUser, resource).for_user(caller.name)
        return replace(scope, caller=caller, resource=resource, remotes=scope.remotes.for_user(caller.name, may_use))

    @property
    def published_names(self) -> list[str]:
        return list(self._published)

    def published(self) -> list[Element]:
        """As callers see them: without the owner's secrets."""
        requests = map(markup.serialise, self._published.values())
        texts = (credentials.hide_attributes(request.decode())[0] for request in requests)
        return [markup.parse(credentials.hide_in_text(text).encode()) for text in texts]

    def prepare(
        self, operation: Element, stored: Mapping[str, Element], caller: Caller, service: str
    ) -> tuple[document.PerformDocument, Plan | None]:
        """All that can be refused without a connection is refused here."""
        shape = self._plans.shape_of(root := document.find(operation))
        if shape and (known := self._plans.take((service, caller, shape), root)):
            unify(root)
            return document.PLAIN_REQUEST, known
        scope = replace(self.scope_for(caller), service=service)
        self._check(root)
        if not self.scope.settings.free_sql:
            self._refuse_free_use(root)
        asked = document.read(root, ChainMap(self._published, stored))  # type: ignore[arg-type]
        for name, request in asked.to_store.items():
            if name in self._published:
                raise BadDocument(
                    f"The owner has published a request called '{name}'.",
                    hint="Rename yours.",
                    line=markup.line_of(request),
                )
            if not asked.to_run or asked.to_run.names[:1] != (name,):
                plan(document.outline(request), self.language, self.scope_for(caller))
        if not asked.to_run:
            return asked, None
        checked = plan(asked.to_run, self.language, scope, asked.request_id, asked.request_number)
        checked.document, checked.service = root, service
        if shape and self._plans.admits(key := (service, caller, shape), checked):
            checked.cache_key = key
        return asked, checked

    def admit(
        self, checked: Plan, work: RequestTransaction, on_change: OnChange, on_start: Callable[[], None] = lambda: None
    ) -> Run:
        """A request for the caller to start. One that must queue is PROCESSING, and can be stopped like any other."""
        if not isinstance(work, LongTransaction):
            self.scope.container.check_accepts_work()
        admission = Admission(checked, work)

        def on_end(status: RunStatus, error: GdsError | None) -> None:
            # The session keeps its last request, which no longer counts against the memory budget.
            if admission.memory.size:
                checked.release_content()
            # New settings may have brought another engine since it was planned.
            elif checked.cache_key and checked.scope.settings is self.scope.settings:
                self._plans.put(checked)
            admission.release()
            on_change(status, error)

        try:
            run = Run(checked, work, admission, on_start, on_end)
            on_change(RunStatus.PROCESSING, None)
        except BaseException:
            admission.release()
            raise
        return run

    def _check(self, root: Element) -> None:
        if document.count_activities(root) > (most := self.scope.limits.activities):
            raise LimitExceeded(f"The document has more than {most} activities (limits.activities).")
        self.language.check(root)

    def _publish(self, path: Path) -> None:
        root = markup.parse(path.read_bytes())
        self._check(root)
        if not (requests := list(markup.children(root, "request"))):
            raise BadDocument(
                "The document has no request to publish.", hint='Put its activities in <request name="">.'
            )
        for request in requests:
            plan(document.outline(request), self.language, self.scope)
            if (name := request.get("name", "")) in self._published:
                raise BadDocument(f"A request called '{name}' is already published.")
            self._published[name] = document.without_lines(request)

    def _refuse_free_use(self, root: Element) -> None:
        # This also covers requests that a session stored before the owner turned free SQL off.
        executed = {child.get("requestName") for child in markup.children(root, "execute")}
        if executed - self._published.keys() or document.count_activities(root):
            raise NotPermitted(
                f"The resource '{self.scope.name}' runs only the requests that its owner has published.",
                hint=f"Execute one of: {', '.join(self._published) or '(none)'}. definedRequests shows them.",
            )
