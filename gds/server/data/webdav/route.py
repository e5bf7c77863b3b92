"""The routes of WebDAV's methods. GET and HEAD are in `gds.server.data.files`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from gds.container.access.caller import Caller
from gds.container.access.control import refusal
from gds.container.site import Site
from gds.core.files import FileInfo
from gds.errors import BadSetting, GdsError, Subcode
from gds.server.data.file_access import FileAccess, path_of
from gds.server.data.problems import problem
from gds.server.data.route import DataRoute, has_files, is_file_address, resource_in, segments
from gds.server.data.rows import refuse_method
from gds.server.routes import Request, Response
from gds.services.session.sessionless import ResourceAccess, readable_resources
from gds.soap.data_addresses import DATA

_READING = ("OPTIONS", "GET", "HEAD", "PROPFIND")
_WRITING = ("PUT", "DELETE", "MKCOL", "COPY", "MOVE", "PROPPATCH", "LOCK", "UNLOCK")
# Windows asks about each directory above the one that it mounts.
_ABOVE = ("/", DATA, f"{DATA}/")
_STATUSES: dict[str | None, int] = {
    Subcode.CONFLICT: 423,
    Subcode.EXISTS: 412,
    **dict.fromkeys((Subcode.CHANGED, Subcode.NOT_EMPTY, Subcode.NO_PARENT, Subcode.WRONG_KIND), 409),
}


class WebDavRoute(DataRoute):
    """The route of every WebDAV method whose body is short."""

    methods = tuple(method for method in (*_READING, *_WRITING) if method not in ("GET", "HEAD", "PUT"))

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._is_installed = find_spec("wsgidav") is not None
        self._site_path = urlsplit(self.container.public_url).path
        self._granting = threading.Lock()

    def matches(self, request: Request) -> bool:
        if request.method not in self.methods:
            return False
        return request.method in _READING if request.path in _ABOVE else is_file_address(self.container, request)

    def respond(self, request: Request, caller: Caller) -> Response:
        if request.path in _ABOVE:
            return self._missing_extra() or self._answer_above(request, caller)
        resource, *names = segments(request)
        access = self.access_to(request, resource)
        return self._missing_extra() or self._answer(request, access, names)

    def failure(self, request: Request, error: GdsError) -> Response:
        if request.method == "MKCOL" and error.subcode in (Subcode.EXISTS, Subcode.CHANGED):
            # Clients that upload several files at once race to make their directory.
            return problem(error, 405)
        is_conditional = any(name.startswith("if") for name in request.headers)
        status = 412 if error.subcode == Subcode.CHANGED and is_conditional else _STATUSES.get(error.subcode)
        return problem(error, status) if status else super().failure(request, error)

    def _answer(self, request: Request, access: ResourceAccess, names: list[str]) -> Response:
        from gds.server.data.webdav.methods import DavRequest
        from gds.server.data.webdav.stores import Locks, Properties

        if request.method == "OPTIONS":
            # Finder mounts a drive read-only if it has no locks. A caller without a token may yet sign in.
            return _options(access.may_write or bool(not access.caller.name and access.scope.settings.write_url))
        prefix = f"{self._site_path}{DATA}/{access.name}"
        asked = DavRequest(request, FileAccess(access), prefix, path_of(names))
        locks = Locks(self.container, access.name, access.caller.name or "", self._granting_a_lock)
        answer = asked.find_properties if request.method == "PROPFIND" else asked.change
        return answer(locks, Properties(self.container, access.name))

    def _answer_above(self, request: Request, caller: Caller) -> Response:
        """`/data/` holds the resources of files that the caller may read."""
        from gds.server.data.webdav import propfind
        from gds.server.data.webdav.provider import Provider

        if request.method == "OPTIONS":
            return _options(can_write=True)
        path, names = path_of(request.path.split("/")), []
        if propfind.depth_of(request) != "0":
            # A file manager asks for a password only when it is refused.
            if path and not caller.name and self.container.access.hides_resources_from(caller):
                raise refusal(caller, "list the site's resources")
            readable = readable_resources(self.container, caller)
            names = [name for name in readable if has_files(self.container, name)] if path else [DATA[1:]]
        members = [FileInfo((*path, name), True) for name in names]
        return propfind.multistatus(request, Provider(self._site_path, ()), FileInfo(path, True), members)

    def _missing_extra(self) -> Response | None:
        if self._is_installed:
            return None
        hint = "Its owner can install the service with its extra: pip install '.[webdav]'."
        return problem(BadSetting("The site needs the package WsgiDAV for WebDAV.", hint=hint), 501)

    @contextmanager
    def _granting_a_lock(self) -> Iterator[None]:
        with self._granting, self.container.state.exclusively("webdav locks"):
            yield


class WebDavUploadRoute(WebDavRoute):
    """The route of PUT, whose body goes into `writeFile` as it arrives."""

    methods = ("PUT",)
    streams_body = True

    def matches(self, request: Request) -> bool:
        """Whatever the resource. A refusal that does not wait for the body would else give a hidden folder away."""
        return request.method == "PUT" and request.path.startswith(self.path)

    def respond(self, request: Request, caller: Caller) -> Response:
        if is_file_address(self.container, request):
            return super().respond(request, caller)
        self.access_to(request, resource_in(request))
        return refuse_method(request)


def _options(can_write: bool) -> Response:
    allowed = ", ".join(_READING + _WRITING * can_write)
    return Response(b"", headers=[("DAV", "1, 2" if can_write else "1"), ("MS-Author-Via", "DAV"), ("Allow", allowed)])
