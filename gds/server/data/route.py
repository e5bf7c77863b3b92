"""What every address under `/data/` shares: its parts, the guard against other sites' pages, and its failures."""

import re
from urllib.parse import quote, unquote, urlsplit

from gds.container.access.caller import Caller
from gds.container.ogsi.container import Container
from gds.core.threads import Steps
from gds.errors import GdsError, LimitExceeded, NotPermitted, SiteBusy, TimeLimitExceeded
from gds.perform.quotas import READ_QUOTA, ReadQuota
from gds.resources.tree.store import TreeResource
from gds.server.data.problems import problem
from gds.server.routes import Request, Response, Route
from gds.services.session.sessionless import ResourceAccess, requests_of
from gds.soap import addresses
from gds.soap.data_addresses import DATA, FORMATS

_ASKS_FOR_ROWS = re.compile(rb"(?:^|&)(?:sql|request)=")
# Windows refuses these in a file's name, and the rest could end the header's quoted string.
_UNSAFE_IN_A_NAME = re.compile(r'[\x00-\x1f\x7f"*/:<>?\\|\ud800-\udfff]')


class DataRoute(Route):
    """The base class of the routes under `/data/`. A subclass implements `respond`.

    It takes a token only from the Authorization header, and never reads a cookie.
    """

    path = f"{DATA}/"
    # Not until the guard has passed, so that another site's page learns nothing, and causes no prompt for a password.
    identifies_caller = False

    def respond(self, request: Request, caller: Caller) -> Response | Steps[Response]:
        raise NotImplementedError

    def answer_in_steps(self, request: Request) -> Steps[Response]:
        refuse_other_sites(request)
        caller = request.identify()
        yield
        response = self.respond(request, caller)
        return response if isinstance(response, Response) else (yield from response)

    def access_to(self, request: Request, resource: str) -> ResourceAccess:
        return ResourceAccess.open(self.container, resource, request.caller, f"{DATA}/{resource}")

    def service_path(self, request: Request) -> str:
        """The resource's factory, so that a refusal names the resource, and a server that stops hands over."""
        return addresses.factory(name) if (name := resource_in(request)) else request.path

    def failure(self, request: Request, error: GdsError) -> Response:
        if error.subject == READ_QUOTA:
            renewal = ReadQuota(self.container, request.caller.name).renewal()
            return problem(error, retry_seconds=renewal - self.container.clock() + 1)
        is_about_body = error is request.content or request.method == "PUT"
        if is_about_body and isinstance(error, LimitExceeded) and not isinstance(error, SiteBusy):
            return problem(error, 408 if isinstance(error, TimeLimitExceeded) else 413)
        return problem(error)

    def other_site_failure(self, request: Request, error: GdsError) -> Response:
        return problem(error)


def refuse_other_sites(request: Request) -> None:
    """Raise if a page of another site may have had a browser send the request, even by a link that was clicked.

    A browser adds a password that it remembers, or a client certificate, by itself. It also reaches loopback and
    private networks, where a site may ask for neither. So this holds whether or not the request has credentials.
    """
    headers = request.headers
    if headers.get("Sec-Purpose") or headers.get("Purpose"):
        # Any page's speculation rules can cause this, and Chromium then claims that its user asked.
        raise NotPermitted("A browser may not fetch this address before its user opens it.")
    if (source := headers.get("Sec-Fetch-Site")) is not None:
        if source not in ("same-origin", "none"):
            raise NotPermitted(
                "A page on another site made your browser ask for this address.",
                hint="If you trust the address, paste it into the browser's address bar.",
            )
    elif "Gecko" in headers.get("User-Agent", "") and not _comes_from_own_page(request):
        # Every browser has that word in its name. An old one sends no Fetch metadata, nor does any without TLS.
        raise NotPermitted(
            "Your browser does not say whether a page on another site made it ask for this address.",
            hint="Follow a link in the site's console, or use another program, such as curl.",
        )


def _comes_from_own_page(request: Request) -> bool:
    """A page can withhold its address from Referer, but cannot put another there."""
    own = (request.headers.get("Host"), urlsplit(request.url).netloc)
    return request.headers.get("Referer", "").partition("://")[2].partition("/")[0] in own


def segments(request: Request) -> list[str]:
    """The parts of the path below `/data/`, decoded. A closing slash leaves an empty one. `%2F` divides none."""
    parts = request.http.scope["raw_path"].decode(errors="surrogateescape").split("/")[2:]
    return [unquote(part, errors="surrogateescape") if "%" in part else part for part in parts]


def is_query_address(request: Request) -> bool:
    """Whether it is `/data/RESOURCE.FORMAT`. A folder whose own name ends so is reached with a closing slash.

    Which resources exist plays no part, or the answer would give hidden ones away.
    """
    if request.path.count("/") != 2:
        return False
    has_a_format = request.path.rpartition(".")[2] in FORMATS and request.method in ("GET", "HEAD")
    return has_a_format or request.method == "POST" or bool(_ASKS_FOR_ROWS.search(request.http.scope["query_string"]))


def resource_in(request: Request) -> str:
    """The name of the resource that the address is about, or an empty one."""
    first = next(iter(segments(request)), "")
    return (is_query_address(request) and first.rpartition(".")[0]) or first


def is_file_address(container: Container, request: Request) -> bool:
    """Whether it names a resource of files or XML documents, or something in one. Below any other, it names a table.

    So a folder's `obs.csv` is the file as it is stored, and its rows in another format take a query.
    """
    is_below = request.path.startswith(f"{DATA}/") and not is_query_address(request)
    return is_below and has_files(container, resource_in(request))


def has_files(container: Container, resource: str) -> bool:
    requests = requests_of(container, resource)
    return bool(requests and isinstance(requests.engine().scope.resource, TreeResource))


def attachment(name: str, disposition: str = "attachment") -> tuple[str, str]:
    """The header that gives a download its file name (RFC 6266)."""
    name = _UNSAFE_IN_A_NAME.sub("_", name)
    plain = re.sub("[^ -~]|[%;]", "_", name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return "Content-Disposition", f'{disposition}; filename="{plain}"{exact}'
