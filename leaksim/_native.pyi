import numpy as np
from numpy.typing import NDArray

def apply_op(op: int, a: int, b: int, c: int) -> int:
    """One pure micro-operation on one word."""

def random_words(key: int, first: int, traces: int, words: int) -> NDArray[np.uint32]:
    """One row for each trace from `first` on. A word depends on (key, trace, column) alone."""
