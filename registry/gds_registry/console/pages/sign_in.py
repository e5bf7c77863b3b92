"""Signing in with a token, and out again."""

import re

from gds.errors import NotAuthenticated
from gds.server.pages import Answer, Page
from gds.soap import addresses
from gds_registry.console.request import ConsoleRequest


def show(request: ConsoleRequest) -> Page:
    return request.page("sign_in", back=request.link(), resource="")


def act(request: ConsoleRequest) -> Answer:
    return request.dispatch(sign_in=_sign_in, sign_out=_sign_out)


def _sign_in(request: ConsoleRequest) -> Page:
    home, back, connection = request.link(), request.form.get("back", ""), request.http.connection
    if not re.fullmatch(rf"{re.escape(home)}(console/|\?)[\w/?&=%+.~-]*", back, re.ASCII):
        back = home
    resource = request.form.get("resource", "")
    try:
        if not connection.is_private:
            raise NotAuthenticated(
                "A token is not accepted without TLS.", hint="Others may have read it, so ask the owner to replace it."
            )
        caller = request.container.access.by_token(request.form.get("token", ""), connection.address)
        if not caller.name:
            raise NotAuthenticated("The token is not one of this site's, which needs none.")
    except NotAuthenticated as error:
        return request.page("sign_in", refusal=error, back=back, resource=resource)
    request.sign_ins.remove(request.cookies.get("sign-in"))
    request.cookies.set("sign-in", request.sign_ins.add(caller))
    if not request.draft:
        return request.redirect(back)
    request.caller = request.http.call.caller = caller
    request.path = addresses.factory(resource)
    request.check_resource()
    return request.editor(request.draft, notice="You are signed in again. Nothing has been run yet.")


def _sign_out(request: ConsoleRequest) -> Page:
    request.sign_ins.remove(request.cookies.get("sign-in"))
    request.cookies.set("sign-in", "")
    return request.redirect(request.link())
