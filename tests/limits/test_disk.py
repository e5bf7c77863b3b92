"""The disk budget, and the writer of row files that charges it."""

from functools import partial

import pyarrow as pa
import pytest

from gds.core.disk import DiskBudget, DiskLimit
from gds.errors import LimitExceeded
from gds.rows import Column, Kind
from gds.rows.files import RowsFileWriter

MB = 1 << 20
TOTAL, SHARE = DiskLimit(3, LimitExceeded("total")), DiskLimit(2, LimitExceeded("share"))


def test_a_budget_limits_each_owner_and_all_of_them_until_space_is_released(tmp_path):
    budget = DiskBudget()
    budget.charge(tmp_path / "a", 2 * MB, TOTAL, "ada", SHARE)
    with pytest.raises(LimitExceeded, match="share"):
        budget.charge(tmp_path / "b", 1, TOTAL, "ada", SHARE)
    budget.charge(tmp_path / "c", MB, TOTAL, "bob", SHARE)
    with pytest.raises(LimitExceeded, match="total"):
        budget.charge(tmp_path / "c", 1, TOTAL, "bob", SHARE)
    budget.release(tmp_path / "a")
    budget.charge(tmp_path / "b", 2 * MB, TOTAL, "ada", SHARE)


def test_a_refused_batch_is_not_written_and_the_file_cannot_be_read_as_whole(tmp_path):
    path, batch = tmp_path / "rows", pa.record_batch([["x" * MB]], ["n"])
    with RowsFileWriter(path, charge=partial(DiskBudget().charge, path, total=SHARE)) as writer:
        writer.begin([Column("n", Kind.TEXT, "")])
        writer.write(batch)
        with pytest.raises(LimitExceeded):
            writer.write(batch)
    assert MB < path.stat().st_size < 2 * MB
    with pytest.raises(pa.ArrowInvalid):
        pa.ipc.open_file(path)
