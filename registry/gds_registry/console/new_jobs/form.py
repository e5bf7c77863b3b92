"""What the two forms share: choosing the source, the schedule, the equivalent command, and showing mistakes."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import ClassVar, Self

import click

from gds.cli import schedules
from gds.client.schedule import Schedule
from gds.container.access.control import refusal
from gds.container.state.credentials import HIDDEN, hide_in_text
from gds.errors import BadMessage, BadSchedule, GdsError, NotFound
from gds.server.pages import Answer, Page
from gds_registry.console.new_jobs.choices import Choices, factory_address, tables_of
from gds_registry.console.request import ConsoleRequest

# The choice of target that stands for the address in the field `target_address`.
ELSEWHERE = "*"
# A command's options in order. True is a flag, and what is empty or False is left out.
Options = list[tuple[str, str | bool | None]]


class JobForm(ABC):
    """A form that creates one kind of job, as the visitor has filled it in. Its class is a page of the console."""

    noun: ClassVar[str]
    defaults: ClassVar[Mapping[str, str]]

    def __init__(self, request: ConsoleRequest, fields: Mapping[str, str]) -> None:
        if not (request.caller.name or request.container.access.settings.is_open):
            # All callers without a token count as one user, so they could not find their job again.
            raise refusal(request.caller, f"create a {self.noun} in the console")
        self.request, self.fields = request, {"zone": "UTC", **self.defaults, **fields}
        # By the name of the field that they are shown beside. The empty name is for the form as a whole.
        self.mistakes: dict[str, GdsError] = {}

    @abstractmethod
    def check(self) -> None:
        """Note the fields that are missing. The services judge the rest."""

    @abstractmethod
    def create(self, schedule: Schedule | None) -> str:
        """Returns the job's id."""

    @abstractmethod
    def command_line(self) -> tuple[str, list[str], Options]:
        """The command that does the same, its arguments, and its options other than the schedule and the name."""

    @classmethod
    def linked(cls, request: ConsoleRequest, source: str, table: str) -> Self:
        return cls(request, {"source": source, "table": table})

    @classmethod
    def show(cls, request: ConsoleRequest) -> Page:
        # Any page can link here, so a link must not make the site call another.
        if "/" in (source := request.query.get("source", "")):
            raise NotFound("A link can name only a resource of this site as the source.")
        return cls.linked(request, source, request.query.get("table", "")).page()

    @classmethod
    def act(cls, request: ConsoleRequest) -> Answer:
        form = cls(request, request.form)
        return request.dispatch(
            create=lambda _: form.submit(),
            edit=lambda _: form.page(),
            command=lambda _: request.page("job_command", command=form.command()),
        )

    def submit(self) -> Page:
        self.require("source", "Choose a source.")
        self.check()
        for name, text in self.fields.items():
            if HIDDEN in text and self.is_in_use(name):
                self.mistakes[name] = BadMessage(f"Type the secret again, in the place of {HIDDEN}.")
        schedule = self._schedule()
        if not self.mistakes:
            try:
                return self.request.redirect(self.request.link(self.create(schedule)))
            except GdsError as error:
                self.mistakes = self.mistakes or {"": error}
        return self.page()

    def page(self) -> Page:
        """Without a source whose tables can be listed, it is the page that asks for one."""
        request, tables = self.request, None
        if self["source"]:
            try:
                tables = tables_of(request, factory_address(request, self["source"]))
            except GdsError as error:
                # What the visitor has filled in outlasts a source that is away for a moment.
                self.mistakes, tables = {"source": error}, {} if "when" in request.form else None
        return request.page(
            "job_source" if tables is None else f"new_{self.noun}",
            refusal=next(iter(self.mistakes.values()), None),
            noun=self.noun,
            fields={name: hide_in_text(text) for name, text in self.fields.items()},
            mistakes=self.mistakes,
            choices=Choices.of(request),
            tables=tables,
            command=self.command(),
        )

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def is_in_use(self, name: str) -> bool:
        """A browser also sends the fields of the alternatives that were not chosen."""
        return name != "target_address" or self["target"] == ELSEWHERE

    def require(self, name: str, message: str) -> None:
        if not self[name]:
            self.mistakes[name] = BadMessage(message)

    @contextmanager
    def blaming(self, usual: str, fields: Mapping[object, str] = MappingProxyType({})) -> Iterator[None]:
        """Note the block's error beside a field: the one for its subject, or else for its class, or else the usual."""
        try:
            yield
        except GdsError as error:
            known = {BadSchedule: self._schedule_field, "timeZone": "zone", **fields}
            found = (known[clue] for clue in (error.subject, *type(error).__mro__) if clue in known)
            self.mistakes = self.mistakes or {next(found, usual): error}
            raise

    @property
    def key(self) -> list[str]:
        return [name.strip() for name in self["key"].split(",") if name.strip()]

    @property
    def target_field(self) -> str:
        return "target_address" if self["target"] == ELSEWHERE else "target"

    def require_target(self) -> None:
        self.require(self.target_field, "Choose the database that gets the rows.")

    def target(self) -> str:
        with self.blaming(self.target_field):
            return factory_address(self.request, self[self.target_field])

    def command(self) -> list[str]:
        """Its words, quoted for a shell."""
        name, arguments, options = self.command_line()
        typed = [(option.replace("_", "-"), value) for option, value in self.schedule_options().items()]
        words: list[str] = []
        for option, value in [*options, *typed, ("name", self["name"])]:
            words += [] if not value else [f"--{option}"] if value is True else [f"--{option}", value]
        words = [*words, "--", *arguments] if any(word.startswith("-") for word in arguments) else [*arguments, *words]
        return ["gds", name, *(shlex.quote(hide_in_text(word)) for word in words)]

    def schedule_options(self) -> dict[str, str | bool]:
        if (when := self["when"]) in ("cron", "at"):
            return {when: self[when] or when.upper(), "time_zone": self["zone"] or "UTC"}
        if when == "change":
            return {"every": self["every"]} if self["every"] else {"on_change": True}
        return {}

    @property
    def _schedule_field(self) -> str:
        return {"cron": "cron", "at": "at", "change": "every"}.get(self["when"], "")

    def _schedule(self) -> Schedule | None:
        if (field := self._schedule_field) in ("cron", "at") and not self[field]:
            self.require(field, "Say when it is to run.")
            return None
        options = self.schedule_options()
        at, cron, every, zone = (
            str(options[name]) if name in options else None for name in ("at", "cron", "every", "time_zone")
        )
        try:
            return schedules.schedule(at, cron, "on_change" in options, every, zone)
        except click.BadParameter as error:
            field = "zone" if error.param_hint == schedules.ZONE_OPTION else field
            self.mistakes[field] = BadSchedule(f"{error.message[0].upper()}{error.message[1:]}.")
            return None
