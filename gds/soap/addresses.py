"""Where a site's services are, below its address."""

import re

SERVICES = "/ogsa/services"
REGISTRY = f"{SERVICES}/ogsadai/DAIServiceGroupRegistry"
RESOLVER = f"{SERVICES}/ogsi/HandleResolverService"
AUDIT = f"{SERVICES}/gds/AuditService"
JOBS = f"{SERVICES}/gds/JobService"
SHARING = f"{SERVICES}/gds/SharingService"
REPLICATION = f"{SERVICES}/gmr/ReplicationService"
TRANSFER = f"{SERVICES}/rft/ReliableFileTransferFactory"
WS_DAIR = f"{SERVICES}/wsdair"
SCHEMAS = "/ogsa/schemas"
# The page about a service is at this, followed by the service's path.
CONSOLE = "/console"
STREAMS = "/streams/"


def factory(resource: str) -> str:
    return f"{SERVICES}/ogsadai/{resource}"


def distribution(resource: str) -> str:
    return f"{SERVICES}/gdd/{resource}"


def resource_at(path: str) -> str | None:
    """The name in a path that has the form of a resource's factory or distribution service."""
    found = re.fullmatch(f"(?:{factory('')}|{distribution('')})([A-Za-z0-9_.-]+)", path)
    return found[1] if found else None


def resource_in(path: str) -> str:
    """The name of the resource whose factory is at the path, or above it."""
    return path.removeprefix(factory("")).partition("/")[0]


def distribution_of(url: str) -> str:
    """The GDDProducer and GDDConsumer of a factory's resource. Their own address stays as it is."""
    return url.rstrip("/").replace(factory(""), distribution(""))


def split_stream(path: str) -> tuple[str, str | None]:
    """The path of the service that a path leads to, and the name of its stream if it names one."""
    # A resource may itself be called `streams`, so the search starts past the factories' folder.
    if (cut := path.find(STREAMS, len(factory("")))) < 0:
        return path.rstrip("/"), None
    return path[:cut], path[cut + len(STREAMS) :]


def below(parent: str, reported: str | None) -> str | None:
    """The handle of what `parent` says that it has made, if it names anything.

    Only the name is taken, so that no reply can lead a token to another address.
    """
    name = (reported or "").strip().rpartition("/")[2]
    return f"{parent}/{name}" if name else None


def site_of(url: str) -> str:
    """The address of the site that a URL belongs to, without a closing slash."""
    return url.partition(SERVICES)[0].rstrip("/")


def registry_of(url: str) -> str:
    return site_of(url) + REGISTRY
