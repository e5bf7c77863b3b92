"""Identifies callers, and answers what they may do now: the settings and the users can change while the site runs."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from gds.container.access import mapfile
from gds.container.access.caller import SITE, Caller
from gds.container.access.rules import AccessRules
from gds.container.access.users import Users, digest
from gds.container.state.database import StateDatabase
from gds.core.settings import Settings
from gds.core.timer import Periodic, Timer
from gds.errors import GdsError, NotAuthenticated, NotPermitted, to_public_error

Check = Callable[[], object]
Stop = Callable[[GdsError], object]

HOW_TO_SEND_A_TOKEN = (
    "Get a token from the site's owner, and set GDS_TOKEN. Other clients send it as a bearer token, "
    "or as the password of HTTP Basic or of a WS-Security UsernameToken."
)
_SECONDS_BETWEEN_CHECKS = 0.5

log = logging.getLogger(__name__)


class AccessControl:
    """The site's one judge of who a caller is and what they may do."""

    def __init__(self, settings: Settings, state: StateDatabase, clock: Callable[[], float]) -> None:
        self.users = Users(state, clock)
        # Each raises a GdsError if new settings would be unsafe. Then they only take rights away.
        self.validators: list[Callable[[Settings], object]] = []
        # It rises whenever the lists may have changed.
        self.version = 0
        self._clock = clock
        self._initial = settings
        # Those that the site started with, and so serves.
        self.resource_names = list(settings.resources)
        self._in_force = [AccessRules.of(settings, settings)]
        self._enforced: dict[object, tuple[Check, Stop]] = {}

    @property
    def settings(self) -> Settings:
        """The latest that were read. Only their lists of users are in force."""
        return self._in_force[-1].settings

    @property
    def is_open(self) -> bool:
        """Whether the latest settings tell no callers apart."""
        return self._in_force[-1].has_open_settings

    def by_token(self, token: str, address: str) -> Caller:
        if not (user := self.users.by_token_digest(digest(token.strip()))):
            # A client may send the token of another site, which is no reason to turn it away where all are welcome.
            if all(rules.is_open for rules in self._in_force):
                return Caller(address=address)
            raise NotAuthenticated("The token is not one of this site's.", hint=HOW_TO_SEND_A_TOKEN)
        if (status := user.status(self._clock())) != "active":
            raise NotAuthenticated(f"The token of '{user.name}' is {status}.", hint="Ask the owner for a new one.")
        return Caller(user.name, token_digest=user.token_digest, address=address)

    def by_certificate(self, subject: str, address: str) -> Caller:
        try:
            subject = mapfile.normalise_subject(subject)
        except ValueError:
            raise NotAuthenticated("The subject of the client's certificate is malformed.") from None
        if not (name := self._in_force[-1].subjects.get(subject)):
            raise NotAuthenticated(
                f"The certificate of {subject} stands for no user here.",
                hint=f'Ask the owner to add this line to the grid-mapfile: "{subject}" NAME',
            )
        self.check_is_current(caller := Caller(name, subject=subject, address=address))
        return caller

    def check_is_current(self, caller: Caller) -> None:
        """Raise unless what identified the caller still does."""
        if not caller.name or caller is SITE:
            return
        user = self.users.by_name(caller.name)
        if caller.subject:
            holds = self._in_force[-1].subjects.get(caller.subject) == caller.name and not (user and user.revoked)
        else:
            holds = bool(user and user.status(self._clock()) == "active")
            holds &= not caller.token_digest or bool(user and user.token_digest == caller.token_digest)
        if not holds:
            raise NotAuthenticated(f"The credentials of '{caller.name}' have been revoked, or have expired.")

    def may_read(self, caller: Caller, resource: str) -> bool:
        return self._allows(caller, lambda rules: rules.may_read(caller, resource))

    def may_write(self, caller: Caller, resource: str) -> bool:
        return self._allows(caller, lambda rules: rules.may_write(caller, resource))

    def may_use(self, caller: Caller, remote: str) -> bool:
        return self._allows(caller, lambda rules: rules.may_use(caller, remote))

    def may(self, caller: Caller, permission: str) -> bool:
        """`permission` is one of `Server.permissions`."""
        return self._allows(caller, lambda rules: rules.may(caller, permission))

    def is_owner(self, caller: Caller) -> bool:
        return self._allows(caller, lambda rules: rules.is_owner(caller))

    def check_read(self, caller: Caller, resource: str) -> None:
        if not self.may_read(caller, resource):
            error = refusal(caller, f"read '{resource}'", f"readers in [resources.{resource}]")
            error.hint = f"{error.hint} A resource that does not exist gets the same answer, so check its name too."
            raise error

    def hides_resources_from(self, caller: Caller) -> bool:
        return not (self.is_owner(caller) or all(self.may_read(caller, name) for name in self.resource_names))

    def check_may_learn_of_absence(self, caller: Caller, resource: str) -> None:
        """Call it before saying that there is no such resource, which would show that other names do exist."""
        if self.hides_resources_from(caller):
            self.check_read(caller, resource)

    def check_still_uses(self, caller: Caller, remotes: Iterable[str]) -> None:
        for remote in remotes:
            if not self.may_use(caller, remote):
                raise refusal(caller, f"use the remote '{remote}' any longer")

    def reload(self, settings: Settings) -> None:
        rules = AccessRules.of(settings, self._initial)
        self._in_force = [self._in_force[0], rules]
        self.version += 1
        for validate in self.validators:
            validate(settings)
        self._in_force = [rules]

    @contextmanager
    def enforcing(self, check: Check, stop: Stop) -> Iterator[None]:
        """While the block runs, `stop` gets the error if `check` ever raises one. It must not block."""
        self._enforced[key := object()] = (check, stop)
        try:
            yield
        finally:
            self._enforced.pop(key, None)

    def watching(self, timer: Timer, reread: Callable[[], Settings | None]) -> Periodic:
        """Reloads changed settings, and stops work that has lost its rights. `reread` gives None if nothing changed."""

        def watch() -> None:
            try:
                if settings := reread():
                    self.reload(settings)
                    log.warning("The changed lists of users are in force. Other changes need a restart.")
            except Exception as error:
                log.error("The changed settings are not in force: %s", to_public_error(error))
            self._enforce()

        return Periodic(timer, _SECONDS_BETWEEN_CHECKS, watch, "access")

    def _enforce(self) -> None:
        for key, (check, stop) in self._enforced.copy().items():
            try:
                check()
            except (NotAuthenticated, NotPermitted) as error:
                if self._enforced.pop(key, None):
                    stop(error)
            except Exception as error:
                # The state database may be away for a moment, which withdraws nothing.
                to_public_error(error)

    def _allows(self, caller: Caller, question: Callable[[AccessRules], bool]) -> bool:
        return caller is SITE or all(map(question, self._in_force))


def refusal(caller: Caller, action: str, setting: str | None = None) -> GdsError:
    """`action` completes `may not ...`, and `setting` is the list that would allow it."""
    if not caller.name:
        return NotAuthenticated(f"{caller} may not {action}.", hint=HOW_TO_SEND_A_TOKEN)
    hint = f'Ask the site\'s owner to add "{caller.name}" to {setting}.' if setting else None
    return NotPermitted(f"{caller} may not {action}.", hint=hint)
