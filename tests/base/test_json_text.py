"""JSON files are byte for byte what the standard library would write."""

import json
import random
from enum import IntEnum, StrEnum

import numpy as np
import pytest

from leaksim.base.output import json_text

LEAVES = (
    *(None, True, False, 0, -7, 1 << 70, IntEnum("Count", "ONE").ONE),
    *(0.1, -0.0, 1e300, np.float64(2.5)),
    *("", 'a"\\\n\0', "é\U0001f511\udc80", StrEnum("Word", "ONE").ONE),
)
KEYS = ("", "name", '"é\n', 3, 0.5, True, None, StrEnum("Key", "ONE").ONE)


def document(rng, depth):
    kind = rng.choice((dict, list, tuple, None)) if depth else None
    if kind is None:
        return rng.choice(LEAVES)
    items = [document(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {rng.choice(KEYS): item for item in items} if kind is dict else kind(items)


def test_it_equals_the_standard_library():
    rng = random.Random(1)
    for _ in range(300):
        data = document(rng, 4)
        assert json_text(data) == json.dumps(data, indent=2) + "\n"


@pytest.mark.parametrize(("value", "error"), [(float("nan"), ValueError), ({1}, TypeError)])
def test_what_json_lacks_is_refused(value, error):
    with pytest.raises(error):
        json_text({"t": [value]})
