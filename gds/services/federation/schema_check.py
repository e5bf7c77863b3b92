"""Lets a query start on cached schemas, and makes sure before its first row that its tables were still as planned."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from gds.core.cancellation import Cancellation
from gds.errors import GdsError, SourceFailed
from gds.services.federation.query_state import Evaluation, FetchState
from gds.services.federation.schema import FederatedSchema, Fragment, Relation, Replica, SourceUnavailable
from gds.services.federation.sources.data_service import ServiceSource
from gds.soap.catalog import Table


class SchemaChanged(SourceFailed):
    """The failure of a query that was planned for a table which has since changed. It has given no rows."""


class SchemaCheck:
    """The tables that one run of a query was planned for."""

    def __init__(self, schema: FederatedSchema, cancellation: Cancellation) -> None:
        self._schema, self._cancellation = schema, cancellation
        self._found: dict[tuple[str, ...], Relation] = {}

    def find(self, path: Sequence[str]) -> Relation:
        self._found[tuple(path)] = relation = self._schema.find(path, self._cancellation)
        return relation

    def confirm_plan(self) -> None:
        """Raise if a table has changed. The sites of a global table are not asked: the query may not need them."""
        self._confirm(lambda fragment, _: not fragment.name)

    def confirm_fetches(self, evaluation: Evaluation, *, were_guarded: bool) -> None:
        """Once all the statements have started, raise if one may have met a changed table and not failed."""
        asked = _sources_of(evaluation, (FetchState.RUNNING, FetchState.COMPLETED))

        def is_in_doubt(_: Fragment, replica: Replica) -> bool:
            source = replica.source
            assert isinstance(source, ServiceSource)
            return source.address in asked and not (were_guarded and source.checks_itself(replica.table))

        self._confirm(is_in_doubt)

    def explain(self, error: GdsError, evaluation: Evaluation | None) -> None:
        """Raise SchemaChanged if a changed table may be why the query has failed."""
        self._cancellation.check()
        if isinstance(error, SourceUnavailable | SchemaChanged):
            return
        asked = _sources_of(evaluation, set(FetchState)) if evaluation else ()
        self._confirm(lambda fragment, replica: not fragment.name or replica.source.address in asked, quietly=True)

    def _confirm(self, is_wanted: Callable[[Fragment, Replica], bool], *, quietly: bool = False) -> None:
        wanted = self._tables(is_wanted)
        changed = [source for source, tables in wanted.items() if self._has_changed(source, tables, quietly)]
        if changed:
            # So that the next plan has them all as they are now.
            for source, tables in self._tables(lambda _, replica: replica.source not in wanted).items():
                self._has_changed(source, tables, quietly=True)
            raise SchemaChanged(f"A table of {changed[0].address} has changed.", hint="Run the query again.")

    def _tables(self, is_wanted: Callable[[Fragment, Replica], bool]) -> dict[ServiceSource, list[Table]]:
        tables = defaultdict(list)
        for fragment in (fragment for relation in self._found.values() for fragment in relation.fragments):
            for replica in fragment.replicas:
                if isinstance(replica.source, ServiceSource) and is_wanted(fragment, replica):
                    tables[replica.source].append(replica.table)
        return tables

    def _has_changed(self, source: ServiceSource, tables: Sequence[Table], quietly: bool) -> bool:
        with suppress(*[GdsError] * quietly):
            return source.has_changed(tables, self._cancellation)
        self._cancellation.check()
        return False


def _sources_of(evaluation: Evaluation, states: Collection[FetchState]) -> set[str]:
    return {fetch.source for fetch in evaluation.fetches if fetch.step == "fetch" and fetch.state in states}
