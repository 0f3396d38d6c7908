"""benchmarks/enumeration.py runs the same comparison on a million probes."""

import pytest
from support.enumeration import KINDS, compare_random
from support.masked_programs import CORES


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_prover_agrees_with_enumeration(tmp_path, kind):
    first = 100 * [*KINDS].index(kind)
    counts = [compare_random(tmp_path / core, KINDS[kind], core, range(first, first + 3)) for core in CORES]
    assert all(each["proved"] for each in counts)
    assert any(each["leaking"] or each["leaking combinations"] for each in counts)
    assert any(each["unreleased"] for each in counts) or not KINDS[kind].releases
    assert any(each["cuts"] for each in counts) or not KINDS[kind].cuts
