"""The federation's keys in the configuration file."""

from typing import Self

from pydantic import Field, model_validator

from gds.core.settings import Callers, Count, Limits, Resource, Seconds, Secret, Section, Settings, Text, Url


class FederationResource(Resource):
    """A resource as a federation, or as the holder of fragments."""

    federates: dict[str, Url] | None = Field(
        None, description="Instead of `url`: the factories to join into one database, each under a name."
    )
    functions: tuple[Text, ...] = Field(
        (), description="With `federates`: the addresses of WSDLs whose operations become SQL functions."
    )
    push_down: bool = Field(True, description="With `federates`: whether sources are sent conditions and join keys.")
    spark: Secret | None = Field(
        None, description="With `federates`: a Spark Connect cluster that runs the queries, as `sc://HOST:PORT`."
    )
    spark_ranges: bool = Field(
        False,
        description="With `spark`: read large tables as parallel key ranges. Only for tables that do not change.",
    )
    holds: dict[str, str] = Field(
        {}, description="Maps a global table's `TABLE.FRAGMENT` to the table of this resource that stores it."
    )
    replicators: dict[str, Callers] = Field(
        {}, description="Maps `TABLE.FRAGMENT` to the writers whose replications may keep a replica of it here."
    )
    replica_seconds: Seconds | None = Field(
        None, description="With `federates`: the greatest age at which a copy of a fragment is still read."
    )

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.federates is None) == ("url" not in self.model_fields_set):
            raise ValueError("set either url or federates")
        if self.federates is not None and (self.write_url or self.logins or self.write_logins):
            raise ValueError("a federation has no write_url and no logins: its sources have")
        of_federations = {"functions", "push_down", "spark", "spark_ranges", "replica_seconds"}
        if self.federates is None and (misplaced := self.model_fields_set & of_federations):
            raise ValueError(f"{min(misplaced)} needs federates")
        return self

    @property
    def named_users(self) -> set[str]:
        return super().named_users.union(*self.replicators.values())

    def offers_all_of(self, earlier: Resource) -> bool:
        """Sources and web services may be added."""
        old = FederationResource.of(earlier)
        has_sources = (old.federates or {}).items() <= (self.federates or {}).items()
        return super().offers_all_of(earlier) and has_sources and set(old.functions) <= set(self.functions)


class FederationLimits(Limits):
    """The limits on federated queries."""

    federated_queries: Count = Field(16, description="Federated queries running at once on the site.")
    federated_query_megabytes: Count = Field(2048, ge=512, description="Memory for the engine of one federated query.")
    federated_sources: Count = Field(64, description="Sources, web services and uploaded tables in one session.")
    federated_scans: Count = Field(200, description="References to tables in one federated query.")
    function_calls: Count = Field(1_000_000, description="Distinct calls of web services in one federated query.")
    function_seconds: Seconds = Field(120, description="The time that one web service call may take.")


class GlobalTable(Section):
    """A table of the registry's global schema."""

    fragments: dict[str, str] = Field(
        description='Maps each fragment\'s name to the condition that its rows meet, such as `year < 2020`, or `""`.'
    )


class FederationSettings(Settings):
    """The `[tables]` section."""

    tables: dict[str, GlobalTable] = Field({})

    @property
    def federations(self) -> list[str]:
        """The names of the resources that federate others."""
        return [name for name, part in self.resources.items() if FederationResource.of(part).federates is not None]
