"""Shared links: addresses that read one query, table, file or folder, and need no token."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from gds.builder.values import AsText, Value
from gds.client.http import Ca, Credentials
from gds.client.link import HttpLink, service_address
from gds.errors import BadMessage
from gds.soap import addresses
from gds.soap.sharing import SharedLink, SharingProxy


def share(
    factory: str,
    *,
    sql: str | None = None,
    table: str | Sequence[str] | None = None,
    request: str | None = None,
    path: str | None = None,
    parameters: Sequence[Value] | Mapping[str, str | None] = (),
    format: str | None = None,
    as_text: AsText = False,
    name: str | None = None,
    seconds: float | None = None,
    token: str | None = None,
    ca: Ca = None,
) -> SharedLink:
    """Make a link to a query, a table, a published request, or a file or folder. Its `address` is given only now.

    Whoever has the address reads that with your rights, until it expires or is revoked. `format` is a suffix, by
    default csv, and `name` is what a download of rows is called.
    """
    if not (resource := _resource_of(factory)):
        raise BadMessage("That is not a factory's address.", hint="`gds find SITE` lists a site's factories.")
    with _service(factory, token, ca) as service:
        return service.create(
            resource,
            sql=sql,
            table=table,
            request=request,
            path=path,
            parameters=parameters,
            format=format,
            as_text=as_text,
            name=name,
            seconds=seconds,
        )


def shared_links(address: str, *, token: str | None = None, ca: Ca = None) -> list[SharedLink]:
    """Your links, or everyone's if you own the site: those of a factory, or with a site's address, all of them."""
    with _service(address, token, ca) as service:
        return [link for link in service.links() if _resource_of(address) in (None, link.resource)]


def revoke_link(address: str, link: str | SharedLink, *, token: str | None = None, ca: Ca = None) -> None:
    """End a link, and any download by it. `address` is a factory's or the site's, and `link` may be the link's id."""
    with _service(address, token, ca) as service:
        service.revoke(link if isinstance(link, str) else link.id)


def _resource_of(address: str) -> str | None:
    address = service_address(address).rstrip("/")
    return addresses.resource_at(address.removeprefix(addresses.site_of(address)))


@contextmanager
def _service(address: str, token: str | None, ca: Ca) -> Iterator[SharingProxy]:
    site = addresses.site_of(service_address(address))
    with closing(HttpLink(Credentials(token, ca).http())) as link:
        yield SharingProxy(link, site)
