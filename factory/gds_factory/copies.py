"""The tables of a resource that a replication job keeps as copies, wherever that job runs."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext

from gds import markup
from gds.container.access.caller import Caller
from gds.container.access.rules import is_among
from gds.container.ogsi.instance import Instance, Parent
from gds.core.settings import Settings
from gds.errors import BadMessage
from gds.markup import TYPES, Element, add, element
from gds.perform.activity import Scope
from gds.perform.quotas import one_more
from gds.resources.relational import is_relational
from gds.services.federation import global_schema
from gds.services.federation.settings import FederationResource
from gds.soap import catalog, lifetime
from gds.soap.catalog import Table

MARK = b"(copies) "
_MOST_CHARACTERS = 1000

# A copy's attributes in the catalogue, and the fragments that it may stand for.
_Claim = tuple[list[tuple[str, str]], Sequence[str | None]]


class CopyListing(Instance):
    """One job's list of its copies. It never changes: the next refresh makes another."""

    port = "ServiceGroupEntry"
    noun = "list of copies"
    held_by = "every server"

    def __init__(self, factory: Parent, path: str, content: bytes, on_end: Callable[[], None]) -> None:
        super().__init__(factory, path)
        self._content, self._on_end = content.removeprefix(MARK), on_end
        self.job = self.copies.get("job")

    @property
    def copies(self) -> Element:
        return markup.parse(self._content)

    def end(self, how: str) -> None:
        self._on_end()


class Copies:
    """The copies that replication jobs have listed in one resource."""

    def __init__(self, factory: Parent, scope: Scope) -> None:
        self._factory, self._resource, self._container = factory, scope.name, scope.container
        self._adding = threading.Lock()

    def add(self, given: Element, asked: Element | None, scope: Scope) -> Instance:
        """Any writer may say what a table is a copy of. Only the owner can let it stand for a fragment."""
        scope.check_writable()
        if not is_relational(scope.resource) or FederationResource.of(scope.settings).federates is not None:
            raise BadMessage("Only a database with a url has copies of tables.")
        container, caller, now = self._container, scope.caller, self._container.clock()
        if len(given) > container.limits.job_items:
            raise BadMessage(f"A job has at most {container.limits.job_items} copies (limits.job_items).")
        copies = element(TYPES("copies"), attributes=_attributes(given, "job", "copyOf"))
        for copy in markup.children(given, "copy"):
            # A clock that is ahead must not keep a copy young.
            as_of = lifetime.format_time(min(lifetime.parse_time(copy.get("asOf", "")), now))
            node = add(copies, TYPES("copy"), attributes=_attributes(copy, "heldIn", "original") | {"asOf": as_of})
            node.extend(
                element(TYPES("of"), name[:_MOST_CHARACTERS]) for name in dict.fromkeys(markup.texts(copy, "of"))
            )
        window = container.job_policy.first(asked, now)
        with self._adding:
            replaced = [
                listing
                for listing in self._listings()
                if (listing.owner, listing.job) == (caller.name, copies.get("job"))
            ]
            with nullcontext() if replaced else one_more(container, caller, MARK, "jobs", "lists of copies"):
                listing = container.create_within(self._factory, caller, window, MARK + markup.serialise(copies))
            for old in replaced:
                container.end(old, "was replaced")
        return listing

    def allowed_fragments(self, caller: Caller) -> list[str]:
        """The fragments that the caller's copies may stand for, as the settings are now."""
        access = self._container.access

        def given_by(settings: Settings) -> list[str]:
            section = settings.resources.get(self._resource)
            replicators = FederationResource.of(section).replicators if section else {}
            return [fragment for fragment, users in replicators.items() if is_among(caller, users)]

        def is_still_given(fragment: str) -> bool:
            return access.settings_allow(lambda settings: fragment in given_by(settings))

        may_write = access.may_write(caller, self._resource)
        return list(filter(is_still_given, given_by(access.settings))) if may_write else []

    def replicas(self, holds: Mapping[str, str], read_tables: Callable[[], Sequence[Table]]) -> Iterator[Element]:
        """The tables that the owner says are fragments, and the copies. A table that is both has the copy's age."""
        listings = self._listings()
        tables = read_tables() if holds or listings else []
        claims, listed = self._claims(listings, tables), set()
        for fragment, name in holds.items():
            replica = global_schema.replica_to_xml(fragment, name, tables)
            for table in catalog.from_xml(replica):
                listed |= {(table.schema, table.name, fragment), (table.schema, table.name, None)}
                replica.attrib.update(claims.get((table.schema, table.name), ([], []))[0])
            yield replica
        for table in tables:
            if claim := claims.get((table.schema, table.name)):
                for of in claim[1] or [None]:
                    if (table.schema, table.name, of) not in listed:
                        (replica := global_schema.replica_to_xml(of, table.name, [table])).attrib.update(claim[0])
                        yield replica

    def _claims(self, listings: Sequence[CopyListing], tables: Sequence[Table]) -> dict[tuple[str | None, str], _Claim]:
        """Of several jobs that copy into one table, the last to do so speaks for it."""
        named = {f"{table.schema}.{table.name}": table for table in tables if table.schema}
        named |= {table.name: table for table in tables if table.in_default_schema or not table.schema}
        claims: dict[tuple[str | None, str], _Claim] = {}
        for listing in listings:
            copies, allowed = listing.copies, self._allowed_fragments_of(listing.owner)
            for copy in copies:
                if table := named.get(copy.get("heldIn", "")):
                    attributes = _attributes(copies, "copyOf", "job") | _attributes(copy, "heldIn", "original", "asOf")
                    fragments = [name for name in markup.texts(copy, "of") if name in allowed]
                    claims[table.schema, table.name] = [*attributes.items()], fragments
        return claims

    def _allowed_fragments_of(self, name: str | None) -> list[str]:
        user = self._container.access.users.by_name(name) if name else None
        return [] if user and user.revoked else self.allowed_fragments(Caller(name))

    def _listings(self) -> list[CopyListing]:
        return sorted(self._container.live_copies(self._factory, CopyListing), key=lambda listing: listing.created)


def _attributes(node: Element, *names: str) -> dict[str, str]:
    return {name: node.get(name, "")[:_MOST_CHARACTERS] for name in names}
