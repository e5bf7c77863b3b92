"""A perform document, with a method for each built-in activity."""

from collections.abc import Mapping
from typing import Literal

from gds.builder.deliveries import Deliveries
from gds.builder.sql import Sql
from gds.builder.stores import Stores
from gds.builder.transforms import Transforms

Control = Literal["terminate", "beginTransaction", "commitTransaction", "rollbackTransaction"]


class Document(Sql, Stores, Transforms, Deliveries):
    """Each call adds an activity, and returns its output for later calls to take. `str` gives the XML."""

    def execute(self, request_name: str, parameters: Mapping[str, str] | None = None) -> None:
        """Run a request that the session has stored, or that the owner has published."""
        request = self._top.add("execute", request_name=request_name)
        for name, value in (parameters or {}).items():
            request.add("withParameter", value, name=name)

    def control(self, name: Control) -> None:
        self._top.add(name)
