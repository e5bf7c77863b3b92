"""What replicate and transfer share: their files, and the report of a new job."""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from gds.cli import progress, schedules
from gds.cli.terminal import say
from gds.client.job import Job
from gds.client.schedule import Schedule
from gds.errors import BadInput
from gds.soap import addresses

_URL = re.compile(r"[a-z][a-z0-9+.-]*://(?!.*\s[a-z][a-z0-9+.-]*://)\S.*", re.IGNORECASE)
_TARGET = re.compile(r"\b(target|destination|dest|dst|to)\b", re.IGNORECASE)
_SOURCE = re.compile(r"\b(source|src|from|origin)\b", re.IGNORECASE)
_HOW = "Write a source URL and a target URL on each line, between them a tab, a comma, a semicolon or a space."


def file_pairs(source: str | None, target: str | None, listed: str | None, advice: str) -> list[tuple[str, str]]:
    if listed is not None and source is None:
        return read_list(listed)
    if listed is not None or source is None or target is None:
        raise click.BadParameter("give a source and a target, or --list")
    for role, url in (("source", source), ("target", target)):
        if ":/" not in url or addresses.factory("") in url:
            raise click.BadParameter(f"the {role} is not a file's URL. {advice}")
    return [(source, target)]


def report(job: Job, schedule: Schedule | None, wait: bool) -> None:
    print(job.id, flush=True)
    if schedule:
        say(schedules.describe_with_end(job.state(), schedule))
    if wait:
        progress.wait(job)


def read_list(file: str) -> list[tuple[str, str]]:
    """Each line has a source URL and a target URL, except for comments, blanks, and a title or header at the top."""
    try:
        text = (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{file} is not UTF-8 text.", hint="Save it as plain text or CSV, in UTF-8.") from None
    pairs: list[tuple[str, str]] = []
    header, is_reversed = "", False
    for number, line in enumerate(map(str.strip, re.split("\r\n?|\n", text)), 1):
        if line.startswith("#") or not re.search(r"\w", line):
            continue
        if not pairs and not re.search(r":/|/\S*[\s,;|]+\S*/", line):
            target, source = (pattern.search(line.replace("_", " ")) for pattern in (_TARGET, _SOURCE))
            if target and source:
                header, is_reversed = line, target.start() < source.start()
        elif pair := next(_candidate_pairs(line, header), None):
            pairs.append((pair[1], pair[0]) if is_reversed else pair)
        else:
            # The line is not quoted, as a URL may hold a password.
            raise BadInput(f"Line {number} of {file} is not a pair of URLs.", hint=_HOW)
    if not pairs:
        raise BadInput(f"{file} lists no pair of URLs.", hint=_HOW)
    return pairs


def _candidate_pairs(line: str, header: str) -> Iterator[tuple[str, str]]:
    for delimiter in "\t;,| ":
        try:
            fields, names = (
                next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)) for text in (line, header)
            )
        except csv.Error:
            continue
        urls = list(filter(None, map(str.strip, fields)))
        # Without a column of its own, other text may be a piece of a URL.
        if delimiter != " " and len(fields) == len(names) and all(names):
            urls = list(filter(_URL.fullmatch, urls))
        if len(urls) == 2 and all(map(_URL.fullmatch, urls)):
            yield urls[0], urls[1]
