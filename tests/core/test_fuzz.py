import pytest

from tests.fuzz import check

FINDINGS = [b""]


@pytest.mark.parametrize("data", FINDINGS)
def test_what_the_fuzzer_found_stays_fixed(data):
    check(data)
