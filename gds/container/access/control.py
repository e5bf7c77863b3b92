"""Identifies callers, and answers what they may do now: the settings and the users can change while the site runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gds.container.access import mapfile
from gds.container.access.caller import SITE, Caller
from gds.container.access.rules import AccessRules, PendingRules, RefusedRules, is_among
from gds.container.access.users import Users, digest
from gds.container.state.database import StateDatabase
from gds.core.settings import Resource, Settings
from gds.core.timer import Periodic, Timer
from gds.errors import BadSetting, GdsError, NotAuthenticated, NotPermitted, ServerRestarted, to_public_error
from gds.transport.guard import Remotes

Check = Callable[[], object]
Stop = Callable[[GdsError], object]

HOW_TO_SEND_A_TOKEN = (
    "Get a token from the site's owner, and set GDS_TOKEN. Other clients send it as a bearer token, "
    "or as the password of HTTP Basic or of a WS-Security UsernameToken."
)
_NOT_IN_FORCE = "The site's changed settings admit you, but are not in force yet. The server's log tells its owner why."
_SECONDS_BETWEEN_CHECKS = 0.5


class SettingsChanged(ServerRestarted):
    """The reason for stopping work that began under settings which no longer hold. It may succeed if tried again."""

    @classmethod
    def of(cls, what: str) -> "SettingsChanged":
        return cls(f"The site's owner changed the settings of {what} while it was in use.", hint="Try again.")


class AccessControl:
    """The site's one judge of who a caller is and what they may do."""

    def __init__(self, settings: Settings, state: StateDatabase, clock: Callable[[], float]) -> None:
        self.users = Users(state, clock)
        # It rises whenever the lists may have changed.
        self.version = 0
        self._clock = clock
        # The first are those of the settings in force. Any others, of newer settings, can only take rights away.
        self._in_force = [AccessRules.of(settings)]
        self._enforced: dict[object, tuple[Check, Stop]] = {}

    @property
    def settings(self) -> Settings:
        """Those in force."""
        return self._in_force[0].settings

    @property
    def resource_names(self) -> list[str]:
        return list(self.settings.resources)

    @property
    def private_paths(self) -> frozenset[Path]:
        """Every file that has been the site's own since it started."""
        return self._in_force[-1].private_paths

    @property
    def deleted_lists(self) -> list[str]:
        return self._in_force[0].deleted_lists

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

    def settings_allow(self, question: Callable[[Settings], bool]) -> bool:
        """For a setting that gives a right. Like the lists, it can take that away even if its file is refused."""
        return all(question(rules.settings) for rules in self._in_force)

    def check_read(self, caller: Caller, resource: str) -> None:
        if not self.may_read(caller, resource):
            error = refusal(caller, f"read '{resource}'", f"readers in [resources.{resource}]")
            if self._will_admit(caller, resource):
                raise error.replace(hint=_NOT_IN_FORCE)
            error.hint = f"{error.hint} A resource that does not exist gets the same answer, so check its name too."
            raise error

    def check_write(self, caller: Caller, resource: str, section: Resource) -> None:
        """`section` has the resource's logins. A writer needs one, besides the right."""
        has_login = section.urls_of(caller.name)[1] or (caller is SITE and section.write_logins)
        if has_login and self.may_write(caller, resource):
            return
        if has_login or (section.write_logins and not is_among(caller, section.writers or ())):
            raise refusal(caller, f"write to '{resource}'", f"writers in [resources.{resource}]")
        own = ", or give you a login in write_logins" if section.write_logins else ""
        raise NotPermitted(
            f"The resource '{resource}' is read-only{' for you' if own else ''}.",
            hint=f"The site's owner can set write_url in [resources.{resource}]{own}.",
        )

    def hides_resources_from(self, caller: Caller) -> bool:
        return not (self.is_owner(caller) or all(self.may_read(caller, name) for name in self.resource_names))

    def check_may_learn_of_absence(self, caller: Caller, resource: str) -> None:
        """Call it before saying that there is no such resource, which would show that other names do exist."""
        if self.hides_resources_from(caller) or self._will_admit(caller, resource):
            self.check_read(caller, resource)

    def check_still_uses(self, caller: Caller, remotes: Remotes) -> None:
        """That the remotes which have been used through this view are still the caller's, and are as they were."""
        for remote in remotes.used.copy():
            if not self.may_use(caller, remote):
                raise refusal(caller, f"use the remote '{remote}' any longer")
            if remotes.has_changed(remote):
                raise SettingsChanged.of(f"the remote '{remote}'")

    def check_still_serves(self, caller: Caller, resource: str, earlier: Resource) -> None:
        """That work which began under those settings of the resource may go on."""
        sections = (rules.settings.resources.get(resource) for rules in self._in_force)
        if not any(section and section.continues(earlier, caller.name) for section in sections):
            raise SettingsChanged.of(f"'{resource}'")

    def reload(self, settings: Settings, apply: Callable[[], object] = lambda: None) -> None:
        """Put the settings in force, with `apply` to change what the site serves. One call runs at a time.

        They take rights away at once, even if `apply` raises. They give rights only once it has succeeded.
        """
        try:
            rules = AccessRules.of(settings, self._in_force[0])
            self._put_in_force(*self._in_force, PendingRules(**vars(rules)))
            apply()
        except BaseException:
            self.restrict(settings)
            raise
        self._put_in_force(rules)

    def restrict(self, settings: Settings | None) -> None:
        """Take away the rights that refused settings take away, and those that the grid-mapfile no longer gives.

        None is a file that cannot be read, in whose place the latest settings stay. So does the latest grid-mapfile.
        """
        old, latest = self._in_force[0], self._in_force[-1]
        try:
            rules = AccessRules.of(settings or latest.settings, old)
        except BadSetting:
            rules = AccessRules.of(settings or latest.settings, old, latest.subjects)
        self._put_in_force(old, RefusedRules(**vars(rules), served=old.settings))

    @contextmanager
    def enforcing(self, check: Check, stop: Stop) -> Iterator[None]:
        """While the block runs, `stop` gets the error if `check` ever raises one. It must not block."""
        self._enforced[key := object()] = (check, stop)
        try:
            yield
        finally:
            self._enforced.pop(key, None)

    def watching(self, timer: Timer) -> Periodic:
        """Stops work that has lost its rights."""
        return Periodic(timer, _SECONDS_BETWEEN_CHECKS, self._enforce, "access")

    def _will_admit(self, caller: Caller, resource: str) -> bool:
        """Whether the latest settings list the user, although they may not be in force."""
        return bool(caller.name) and AccessRules.may_read(self._in_force[-1], caller, resource)

    def _put_in_force(self, *rules: AccessRules) -> None:
        self._in_force = list(rules)
        self.version += 1
        self._enforce()

    def _enforce(self) -> None:
        for key, (check, stop) in self._enforced.copy().items():
            try:
                check()
            except (NotAuthenticated, NotPermitted, SettingsChanged) as error:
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
