"""A site's figures for Prometheus. Their labels come only from the settings and from fixed lists."""

import prometheus_client as prometheus

from gds.container.audit.record import AuditRecord
from gds.container.ogsi.container import Container
from gds.container.ogsi.instance import Parent
from gds.soap import addresses

CONTENT_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4
_SECONDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)


class Metrics:
    def __init__(self, container: Container) -> None:
        self._container = container
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, what: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, what, ["resource", *labels], registry=registry)

        self._requests = counter("gds_requests", "Requests that have ended, or were refused.", "outcome")
        self._rows = counter("gds_rows", "Rows read from the resource.")
        self._bytes = counter("gds_bytes", "Bytes of results and deliveries, and of inputs.", "direction")
        self._seconds = prometheus.Histogram(
            "gds_request_seconds", "How long requests ran.", ["resource"], registry=registry, buckets=_SECONDS
        )
        self._sessions = prometheus.Gauge("gds_sessions", "Live sessions.", ["resource"], registry=registry)
        running = prometheus.Gauge("gds_running_requests", "Requests that are running.", registry=registry)
        running.set_function(lambda: container.audit.running_requests)

    def count(self, record: AuditRecord) -> None:
        resource = record.resource or ""
        self._requests.labels(resource, record.outcome.value).inc()
        if not record.is_refusal and record.id:
            self._rows.labels(resource).inc(record.rows)
            self._bytes.labels(resource, "out").inc(record.bytes_out)
            self._bytes.labels(resource, "in").inc(record.bytes_in)
            self._seconds.labels(resource).observe(max((record.ended or 0) - record.started, 0))

    def page(self) -> bytes:
        for resource in self._container.access.settings.resources:
            if isinstance(factory := self._container.deployed.get(addresses.factory(resource)), Parent):
                self._sessions.labels(resource).set(_sessions_of(factory))
        return prometheus.generate_latest(self._registry)


def _sessions_of(parent: Parent) -> int:
    """Also those of its kept results."""
    return parent.counts["session"] + parent.counts_below["session"]
