"""Routes with no policy of their own."""

import hashlib
import os

from gds.errors import SqlError
from gds.server.pages import Page
from gds.server.routes import Response, Route
from gds.soap import addresses


class Echo(Route):
    path = "/echo"
    methods = ("GET", "POST")

    def answer(self, request):
        return Response(f"{request.caller.name}:".encode() + request.body, 201, headers=[("Echo", "yes")])


class Digest(Route):
    path = "/digest"
    methods = ("PUT",)
    streams_body = True

    def answer(self, request):
        digest = hashlib.sha256()
        for chunk in request.chunks():
            digest.update(chunk)
        (self.site.folder / "digest").write_text(digest.hexdigest())
        return Response(digest.hexdigest().encode())


class Count(Route):
    """/count/RESOURCE?megabytes=N, for the resource's readers."""

    path = "/count/"

    def service_path(self, request):
        return addresses.factory(request.path.removeprefix(self.path))

    def answer(self, request):
        self.container.access.check_read(request.caller, request.path.removeprefix(self.path))
        return Response(self._chunks(int(request.query["megabytes"]), "fail" in request.query))

    def _chunks(self, megabytes, fails):
        sent = 0
        try:
            while sent < megabytes:
                yield bytes(1 << 20)
                sent += 1
        finally:
            (self.site.folder / "sent").write_text(str(sent))
        if fails:
            raise SqlError("The count failed.")


class Holder(Route):
    """/holder/ and a service's path gives the id of the process that answered."""

    path = "/holder/"

    def service_path(self, request):
        return request.path.removeprefix("/holder")

    def answer(self, request):
        return Response(str(os.getpid()).encode())


class Hello:
    def __init__(self, site):
        pass

    def serves(self, path):
        return path == "/hello"

    def answer(self, request):
        return Page(f"<p>Hello, {request.identify().name}</p>".encode())
