import pytest

from gds.resources.loading.coercion import CoercionError, coerce
from gds.rows import Column, Kind

pytestmark = pytest.mark.slow

NUMERIC = Column("n", Kind.DECIMAL, "numeric")


def test_postgresqls_longest_number_fits_and_a_far_longer_text_is_not_parsed():
    longest = f"-{'9' * 131_072}.{'9' * 16_383}"
    assert coerce(longest, Kind.TEXT, NUMERIC) == longest
    with pytest.raises(CoercionError, match="longer than any number"):
        coerce("1." + "0" * 200_000, Kind.TEXT, NUMERIC)
