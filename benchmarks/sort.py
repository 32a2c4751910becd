"""The sort: exact AP in three lines of NumPy, for a user who can keep every row."""

import numpy as np


def sorted_ap(labels, scores):
    """The labels are booleans."""
    p, a = np.sort(scores[labels]), np.sort(scores)
    return np.mean((len(p) - np.searchsorted(p, p)) / (len(a) - np.searchsorted(a, p)))
