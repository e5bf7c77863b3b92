"""Reads settings from a configuration file, or makes them for a lone database."""

import re
import tomllib
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, ValidationError
from sqlalchemy import URL

from gds.core.settings import Server, Settings, extended
from gds.errors import BadSetting, nearest
from gds.resources import sample

Table = dict[str, Any]
_FOLDERS = ("xml:", "files:")
_MESSAGES = {
    "missing": "this setting is required",
    "tuple_type": 'write a list, such as ["a", "b"]',
    "model_type": "write this as a [section] with keys",
    "ip_any_network": "write an IP address, or a network such as 10.0.0.0/8",
}


def load(source: str | None, server: Mapping[str, object], scratch: Path) -> tuple[Settings, Path]:
    """The settings, and the folder where their paths start.

    `source` is a TOML file, a resource's URL, a SQLite file, or None for the sample. `server` overrides `[server]`.
    `scratch` is a folder that lasts as long as the server.
    """
    if source and "://" not in source and not source.startswith(_FOLDERS) and source.lower().endswith(".toml"):
        return from_file(Path(source), server), Path(source).absolute().parent
    # With no file to lie beside, the state is found again by the port. On a random port no handle can outlive us.
    port = server.get("port", Server.model_fields["port"].default)
    state_dir = platformdirs.user_state_path("grid-data-service") / f"port-{port}" if port else scratch
    name, resource = lone_resource(source) if source is not None else (sample.NAME, sample_resource(scratch))
    table = {"server": {"state_dir": state_dir, **server}, "resources": {name: resource}}
    return validate(table, Path.cwd()), Path.cwd()


def from_file(path: Path, server: Mapping[str, object]) -> Settings:
    table = _read(path)
    if isinstance(section := table.setdefault("server", {}), dict):
        section.update(server)
    return validate(table, path.absolute().parent, f"{path}: ").read_from(path.absolute())


def server_in(path: Path) -> Server:
    """Only `[server]`, so that no mistake or missing secret elsewhere in the file stands in the way."""
    return validate({"server": _read(path).get("server", {})}, path.absolute().parent, f"{path}: ").server


def rereader(first: Settings) -> Callable[[], Settings | None]:
    """A function that gives the settings anew, if their file or the grid-mapfile has changed since it last did."""
    paths = [path for path in (first.file, first.server.grid_mapfile) if path]
    # Where the site listens cannot change, and the file may not say it.
    fixed = first.server.model_dump(include={"host", "port", "public_url", "trusted_proxies", "tls_cert", "tls_key"})

    def contents() -> list[bytes | None]:
        return [path.read_bytes() if path.exists() else None for path in paths]

    applied = seen = contents()

    def reread() -> Settings | None:
        nonlocal applied, seen
        # A file that is being saved may be half written, so it must read the same twice.
        before, seen = seen, contents()
        if seen != before or seen == applied:
            return None
        applied = seen
        return from_file(first.file, fixed) if first.file else first

    return reread


def sample_resource(folder: Path) -> Table:
    """Write the sample database in `folder`, and return its settings."""
    path = folder / f"{sample.NAME}.db"
    sample.write(path)
    return {"url": _sqlite_url(path), "description": sample.DESCRIPTION, "keywords": sample.KEYWORDS}


def validate(table: Table, folder: Path, prefix: str = "") -> Settings:
    try:
        return extended(Settings).model_validate(table, context=folder)
    except ValidationError as error:
        problems = _problems(error, prefix)
    raise problems[0]


def problems_in(path: Path) -> list[BadSetting]:
    """All that is wrong with the file's settings themselves."""
    try:
        extended(Settings).model_validate(_read(path), context=path.absolute().parent)
    except ValidationError as error:
        return _problems(error, f"{path}: ")
    return []


def _problems(error: ValidationError, file: str) -> list[BadSetting]:
    problems = []
    # A misspelt key is also a missing one, and the spelling is the cause.
    for found in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        keys = [str(key) for key in found["loc"] if key != "[key]"]
        place = file + (f"{'.'.join(keys)}: " if keys else "")
        if found["type"] == "extra_forbidden":
            hint = nearest(keys[-1], _keys_at(keys[:-1]))
            problems.append(BadSetting(f"{place}there is no such setting.", hint=hint))
        else:
            message = _MESSAGES.get(found["type"], found["msg"].removeprefix("Value error, "))
            problems.append(BadSetting(f"{place}{message}."))
    return problems


def _keys_at(keys: list[str]) -> list[str]:
    section: Any = extended(Settings)
    for key in keys:
        is_model = isinstance(section, type) and issubclass(section, BaseModel)
        section = section.model_fields[key].annotation if is_model else typing.get_args(section)[1]
    return list(section.model_fields)


def _read(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadSetting(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadSetting(f"{path}: the file is not UTF-8.", hint="Save it as UTF-8, as TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadSetting(f"{path}: the file is not valid TOML: {error}.") from None


def lone_resource(source: str) -> tuple[str, Table]:
    """The name and the settings of a resource that is published without a configuration file."""
    # A command that only reads a file loads no resource.
    from gds.resources.base import parse_url
    from gds.resources.tree.folder import root_of

    if source.startswith(_FOLDERS):
        return _as_name(root_of(source, Path.cwd()).name), {"url": source}
    if source and "://" not in source and Path(source).is_dir():
        raise BadSetting(f"'{source}' is a folder.", hint=f"Write xml:{source} for XML documents, or files:{source}.")
    if "://" not in source and not Path(source).is_file():
        # It may be a mistyped URL or a libpq string, with a password in it.
        shown = "The argument" if re.search("[@=]", source) else f"'{source}'"
        raise BadSetting(f"{shown} is neither a file nor a database URL such as postgresql://LOGIN@HOST/NAME.")
    url = source if "://" in source else _sqlite_url(Path(source))
    return _as_name(Path(parse_url(url).database or "").stem), {"url": url}


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("-") or "data"


def _sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path.absolute())).render_as_string()
