"""A resource's publications and subscriptions, and the ways in which their rows travel."""

import base64
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from gds.builder.values import as_text_option
from gds.client import rules, sources
from gds.client.http import Ca, Credentials
from gds.client.job import Job
from gds.client.link import service_address
from gds.client.pull import Pull
from gds.client.schedule import Schedule
from gds.errors import BadMessage
from gds.soap import addresses
from gds.soap.job_proxy import JobState


class Publication(Job):
    """A job that offers rows to subscribers."""

    def publish(
        self,
        source: sources.Source | None = None,
        *,
        format: str | None = None,
        request_id: str | None = None,
        **reading: object,
    ) -> JobState:
        """Have its subscriptions run now. One without a query takes a file or Arrow data, in one message.

        Under one `request_id`, they are published once. `reading` is as for `Session.load`.
        """
        terms: dict[str, object] = {"id": self.id, "request_id": request_id, "reading": _options(reading)}
        if source is not None:
            with sources.opened(source, format) as (chunks, row_format):
                terms |= {"format": row_format, "data": base64.b64encode(b"".join(chunks)).decode()}
        return self._factory.state_after(rules.to_xml("publishData", terms))


class Subscription(Job):
    """A job that reads a query, a table or a publication, and queues its rows or their changes."""

    def propagate(
        self,
        recipient: str,
        *,
        format: str | None = None,
        table: str | None = None,
        mode: str | None = None,
        status_only: bool = False,
        schedule: Schedule | None = None,
        retention: float | timedelta | None = None,
        name: str | None = None,
    ) -> Job:
        """Have the site send each delivery to a URL, a mail address, a factory's `table`, or an `Intake`'s id."""
        request = rules.propagation(
            self.id,
            recipient,
            name=name,
            format=format,
            status_only=status_only,
            table=table,
            mode=mode,
            schedule=schedule,
            retention_seconds=retention.total_seconds() if isinstance(retention, timedelta) else retention,
        )
        return Job.create_by(self.http, self._factory.handle, request)

    def pull(
        self,
        *,
        where: str | None = None,
        transformation: str | None = None,
        stylesheet: str | None = None,
        format: str | None = None,
        name: str | None = None,
    ) -> Pull:
        """A consumption in which deliveries wait until we fetch them."""
        shape = {"filter": where, "transformation": transformation, "stylesheet": stylesheet, "format": format}
        return Pull.create(
            self.http, self._factory.handle, "createConsumption", name=name, subscription=self.id, **shape
        )


class Intake(Job):
    """A consumption that loads what is delivered to it into a table."""

    def deliver(
        self, source: sources.Source, delivery_id: str, *, format: str | None = None, **reading: object
    ) -> None:
        """Send rows. Under one id, they are loaded once. `reading` is as for `Session.load`."""
        with sources.opened(source, format) as (chunks, row_format):
            terms = {
                "id": self.id,
                "delivery": {"delivery_id": delivery_id},
                "format": row_format,
                "reading": _options(reading),
            }
            stream = self._factory.call(rules.to_xml("deliverData", terms)).findtext("{*}stream") or ""
            self._link.put(self.id, stream, chunks)


class Distribution:
    """The GDDProducer and GDDConsumer of a factory's resource. It holds no connection."""

    def __init__(self, factory: str, *, token: str | None = None, ca: Ca = None) -> None:
        self.address = addresses.distribution_of(service_address(factory))
        if addresses.distribution("") not in self.address:
            raise BadMessage(f"{self.address} is no factory's address.", hint="`gds find SITE` lists the factories.")
        self._http = Credentials(token, ca).http()

    def publication(
        self,
        sql: str | None = None,
        *,
        table: str | None = None,
        key: Sequence[str] = (),
        subscribers: Sequence[str] = (),
        name: str | None = None,
    ) -> Publication:
        """With neither `sql` nor `table`, its rows are those given to its `publish`."""
        terms = {"name": name, "query": sql, "table": table, "key": key, "subscriber": subscribers}
        return Publication.create(self._http, self.address, "createPublication", **terms)

    def subscribe(
        self,
        sql: str | None = None,
        *,
        table: str | None = None,
        publication: Publication | str | None = None,
        where: str | None = None,
        changes: bool = False,
        key: Sequence[str] = (),
        schedule: Schedule | None = None,
        consumers: Sequence[str] = (),
        name: str | None = None,
    ) -> Subscription:
        """To one of `sql`, `table` and `publication`, which may be a name or an id.

        Without a schedule, it runs on change if it reports changes, and otherwise on demand.
        """
        request = rules.subscription(
            sql,
            name=name,
            publication=publication.id if isinstance(publication, Publication) else publication,
            table=table,
            where=where,
            changes=changes,
            key=key,
            schedule=schedule,
            consumers=consumers,
        )
        return Subscription.create_by(self._http, self.address, request)

    def intake(
        self,
        table: str | None = None,
        *,
        mode: Literal["append", "upsert", "replace"] | None = None,
        key: Sequence[str] = (),
        where: str | None = None,
        transformation: str | None = None,
        senders: Sequence[str] = (),
        name: str | None = None,
    ) -> Intake:
        """Without a table, it takes only news of deliveries, which it shows as the service data `event`."""
        terms = {"table": table, "mode": mode, "key": key, "filter": where, "transformation": transformation}
        return Intake.create(self._http, self.address, "createConsumption", name=name, sender=senders, **terms)


def _options(reading: dict[str, Any]) -> dict[str, Any] | None:
    return (reading | {"as_text": as_text_option(reading["as_text"])} if reading.get("as_text") else reading) or None
