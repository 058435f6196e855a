"""Aggregation of metrics over seeds."""

import numpy as np

from robot_rl.reports.metric_plots import aggregate_seeds

T_QUANTILE = 4.303  # the tabulated 97.5th percentile, for two degrees of freedom


def test_confidence_interval_uses_student_t():
    complete_series = [np.array([[1, 0.0], [2, value]]) for value in (1, 2, 6)]
    short_series = np.array([[1, 0.0]])
    centers, means, half_widths = aggregate_seeds([*complete_series, short_series], rows_per_bin=1)
    np.testing.assert_allclose(centers, [0.5, 1.5])
    np.testing.assert_allclose(means, [0, 3])
    np.testing.assert_allclose(half_widths, [0, T_QUANTILE * (7 / 3) ** 0.5], rtol=1e-3)
