"""Signing in with a token, and out again."""

import re

from gds.errors import NotAuthenticated
from gds.server.pages import Page
from gds_registry.console.request import ConsoleRequest


def show(visit: ConsoleRequest) -> Page:
    return visit.page("sign_in", back=visit.link())


def act(visit: ConsoleRequest) -> Page:
    return visit.do(sign_in=_sign_in, sign_out=_sign_out)


def _sign_in(visit: ConsoleRequest) -> Page:
    home, back, connection = visit.link(), visit.form.get("back", ""), visit.request.connection
    if not re.fullmatch(rf"{re.escape(home)}(console/|\?)[\w/?&=%+.~-]*", back, re.ASCII):
        back = home
    try:
        if not connection.is_private:
            raise NotAuthenticated(
                "A token is not accepted without TLS.", hint="Others may have read it, so ask the owner to replace it."
            )
        caller = visit.container.access.by_token(visit.form.get("token", ""), connection.address)
        if not caller.name:
            raise NotAuthenticated("The token is not one of this site's, which needs none.")
    except NotAuthenticated as error:
        return visit.page("sign_in", refusal=error, back=back)
    visit.sign_ins.remove(visit.cookies.get("sign-in"))
    visit.cookies.set("sign-in", visit.sign_ins.add(caller))
    return visit.redirect(back)


def _sign_out(visit: ConsoleRequest) -> Page:
    visit.sign_ins.remove(visit.cookies.get("sign-in"))
    visit.cookies.set("sign-in", "")
    return visit.redirect(visit.link())
