"""What the gadgets compute, on whole batches."""

import numpy as np
from numpy.typing import NDArray


def reference(inputs: dict[str, NDArray[np.uint8]]) -> dict[str, NDArray[np.uint8]]:
    return {"z": inputs["x"] & inputs["y"]}
