"""The route of shared links. It gives the doors of `/data/` a stored selection, and the link's maker as the caller."""

import hmac
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from gds import errors, markup
from gds.container.access.users import digest
from gds.container.calls.link import record_refusal
from gds.container.site import Site
from gds.core.threads import Steps
from gds.errors import BadMessage, GdsError, NotAuthenticated, NotFound, NotPermitted
from gds.server.data.file_access import path_of
from gds.server.data.files import answer_file
from gds.server.data.problems import problem
from gds.server.data.route import DataRoute, attachment, segments
from gds.server.data.rows import refuse_ranges
from gds.server.data.sharing.content import SharedFiles, SharedPath, content_in
from gds.server.data.sharing.store import LinkStore, StoredLink, revoked
from gds.server.routes import Request, Response
from gds.services.session.sessionless import ResourceAccess
from gds.soap import addresses
from gds.soap.sharing import SHARED, id_of

_HEADERS = {"Referrer-Policy": "no-referrer", "X-Robots-Tag": "noindex, nofollow"}
# Any other error may quote what the link does not share: SQL, names of tables, or values of rows that it leaves out.
_TOLD_IN_FULL = (errors.BadMessage, errors.SiteBusy, errors.TimeLimitExceeded, errors.ServerUnavailable)


class LinkRoute(DataRoute):
    """The route of `/shared/SECRET/NAME`. Another site's page may lead here, since no credential is read."""

    path = f"{SHARED}/"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._links = LinkStore(site.container)

    def matches(self, request: Request) -> bool:
        """Every method, so that no other route quotes the address."""
        return request.path.startswith(self.path)

    def service_path(self, request: Request) -> str:
        return addresses.SHARING

    def answer_in_steps(self, request: Request) -> Steps[Response]:
        if request.method not in ("GET", "HEAD"):
            refusal = problem(BadMessage("A link only reads."), 405)
            return replace(refusal, headers=[("Allow", "GET, HEAD")])
        secret, *names = segments(request) or [""]
        door, link = f"{SHARED}/{id_of(secret)}", None
        try:
            link = self._find(request, secret)
            self._links.check_works(link)
            access = ResourceAccess.open(
                self.container, link.resource, request.caller, door, partial(self._check, link)
            )
            response = yield from self._read(request, link, access, names)
        except GdsError as error:
            # The maker's name and the link's id, which the edge does not know.
            about = addresses.factory(link.resource) if link else addresses.SHARING
            record_refusal(self.container, request.caller, about, "perform", error, door)
            raise
        headers = [*(header for header in response.headers if header[0] not in _HEADERS), *_HEADERS.items()]
        return replace(response, headers=headers, cut_mark=response.cut_mark and partial(_mark, response.cut_mark))

    def failure(self, request: Request, error: GdsError) -> Response:
        return super().failure(request, _for_holder(error))

    def _find(self, request: Request, secret: str) -> StoredLink:
        """A guess costs one look-up by key. From here on, the request's caller is the link's maker."""
        link = self._links.find(id_of(secret))
        if not (link and hmac.compare_digest(link.digest, digest(secret))):
            raise revoked()
        request.call.caller = link.caller(request.connection.address)
        if not request.connection.is_private:
            raise NotPermitted("A link is not accepted without TLS.")
        return link

    def _check(self, link: StoredLink) -> None:
        if not self._links.find(link.id):
            raise revoked()
        self._links.check_works(link)

    def _read(
        self, request: Request, link: StoredLink, access: ResourceAccess, names: Sequence[str]
    ) -> Steps[Response]:
        is_folder = link.kind == "folder"
        if list(names[:1] if is_folder else names) != [link.name]:
            raise BadMessage(f"The link must end in /{quote(link.name, safe='')}, as it did when it was made.")
        if is_folder and "format" in request.query:
            # Its paths would name the folders above the one that is shared.
            raise BadMessage("A link lists a folder only as a page.", hint="Leave out the format.")
        content = content_in(markup.parse(self._links.content_of(link)))
        if isinstance(content, SharedPath):
            return answer_file(request, SharedFiles(access, content.path, is_folder), path_of(names[1:]))
        refuse_ranges(request)
        response = yield from content.response(access, is_head=request.method == "HEAD")
        named = (
            attachment(link.name, value.partition(";")[0]) if name == "Content-Disposition" else (name, value)
            for name, value in response.headers
        )
        return replace(response, headers=list(named))


def _mark(cut_mark: Callable[[GdsError], bytes], error: GdsError) -> bytes:
    return cut_mark(_for_holder(error))


def _for_holder(error: GdsError) -> GdsError:
    """The audit record has the error itself. A status of 401 would make a browser ask for a password."""
    if isinstance(error, NotAuthenticated | NotPermitted):
        return NotPermitted(
            "This link is not valid. It may have expired, have been revoked, or have been copied only in part.",
            hint="Ask whoever gave it to you for a new one.",
        )
    if isinstance(error, _TOLD_IN_FULL):
        return error
    if isinstance(error, NotFound):
        return NotFound("There is nothing at this address. What was shared may have been moved or removed.")
    return type(error)(
        "The site could not read what this link shares.",
        hint="Tell whoever gave it to you. They see the cause if they ask for the same with their own token.",
    )
