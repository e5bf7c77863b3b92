"""The entry point, which chooses the dialect of the database behind a factory."""

from importlib import import_module

from sqlalchemy import URL, exc
from sqlalchemy.engine.default import DefaultDialect

from gds import dbapi
from gds.client.http import Credentials
from gds.client.link import HttpLink, service_address
from gds.dbapi.dialects.base import GenericDialect, connect_options, product_of
from gds.dbapi.errors import translating
from gds.soap.proxies import ServiceProxy

# By `dataResourceManagementSystem`. Each module takes a while to import, so only the chosen one is.
_DIALECTS = {
    "postgresql": ("postgresql", "PostgreSqlDialect"),
    "sqlite": ("sqlite", "SqliteDialect"),
    "mariadb": ("mysql", "MariaDbDialect"),
    "mysql": ("mysql", "MySqlDialect"),
    **dict.fromkeys(("duckdb", "federation", "file folder"), ("duckdb", "DuckDbDialect")),
}


class FactoryDialect(DefaultDialect):
    """The class that SQLAlchemy finds for our URLs. It asks the factory, unless the URL has `?dbms=`."""

    @classmethod
    def get_dialect_cls(cls, url: URL) -> type[DefaultDialect]:
        if not (found := _DIALECTS.get(str(url.query.get("dbms") or _dbms(url)).lower())):
            return GenericDialect
        dialect: type[DefaultDialect] = getattr(import_module(f"gds.dbapi.dialects.{found[0]}"), found[1])
        return dialect


def _dbms(url: URL) -> str:
    options = connect_options(url)
    try:
        with translating(), Credentials(options.get("token"), options.get("ca")).http() as http:
            return product_of(ServiceProxy(HttpLink(http), service_address(options["factory"])).service_data)[0]
    except dbapi.Error as error:
        raise exc.DBAPIError.instance(None, None, error, dbapi.Error) from error
