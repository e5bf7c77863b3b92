"""A job's files. Each is copied whole or not at all, by itself."""

import json
import posixpath
import re
from urllib.parse import urlsplit

from gds.errors import GdsError, TransferRefused
from gds.services.replication.checkpoint import ItemStatistics, ReplicationMode
from gds.services.replication.run_state import ReplicationRun
from gds.services.transfer.copier import Copier, files_in


def replicate(run: ReplicationRun, copier: Copier) -> None:
    """One that fails does not hold up the others."""
    checkpoint, attempt = run.checkpoint, run.attempt
    targets = {json.dumps([run.mode, *file]): file for file in files_in(attempt.rules)}
    checkpoint.keep("file", {name: ItemStatistics(kind="file", source=source) for name, (source, _) in targets.items()})
    errors = []
    for name, (_, target) in targets.items():
        try:
            if (item := checkpoint.items[name]).run != attempt.run:
                _refresh(run, item, _with_suffix(target, run.suffix), copier)
        except GdsError as error:
            attempt.cancellation.check()
            errors.append(error)
    run.save()
    if errors:
        raise errors[0]


def _refresh(run: ReplicationRun, item: ItemStatistics, target: str, copier: Copier) -> None:
    as_of, size = run.now(), 0
    if not (run.mode is ReplicationMode.UPDATE or run.on_change) or not _is_current(item, copier):
        copied = copier.copy(item.source, target)
        item.target, item.version, item.digest, size = target, copied.stamp, "", copied.size
    item.as_of = as_of
    item.count(run.attempt.run, 0, size)


def _is_current(item: ItemStatistics, copier: Copier) -> bool:
    if copier.has_changed(item.source, item.version):
        return False
    try:
        verified = copier.verify(item.target, item.version, item.digest)
    except TransferRefused:
        # A server may take files without showing them.
        return True
    item.digest = verified or ""
    return verified is not None


def _with_suffix(url: str, suffix: str) -> str:
    """It goes before all of the name's extensions."""
    folder, name = posixpath.split((parts := urlsplit(url)).path)
    renamed = re.sub(r"^\.*[^.]*", lambda stem: stem[0] + suffix, name)
    return parts._replace(path=posixpath.join(folder, renamed)).geturl() if suffix else url
