"""Quaternions as the first two columns of their rotation matrices (Zhou et al. 2019).

q and -q are the same rotation, and simulators and drivers switch between them from one frame to the next. The
matrix is the same for both, and it is continuous. Any order of the four components gives such features.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

QUATERNION_SIZE = 4
FEATURES_PER_QUATERNION = 6
NORM_TOLERANCE = 1e-4  # on the squared norm
# Each matrix element as signed products of the components x, y, z and w.
_MATRIX_ELEMENTS = (
    "+ww +xx -yy -zz",
    "+xy +yx +zw +wz",
    "+xz +zx -yw -wy",
    "+xy +yx -zw -wz",
    "+ww -xx +yy -zz",
    "+yz +zy +xw +wx",
)


def find_quaternions(values: np.ndarray) -> list[int]:
    """Return the first column of each unit quaternion in one observation's `values`, (frames, columns)."""

    def has_unit_norm(columns: np.ndarray) -> bool:
        return bool(np.all(np.abs(np.square(columns).sum(1) - 1) < NORM_TOLERANCE))

    first_columns = []
    column = 0
    while column + QUATERNION_SIZE <= values.shape[1]:
        window = values[:, column : column + QUATERNION_SIZE]
        # If a column can be omitted, this may be a direction or a cosine and sine, whose sign matters.
        is_complete = not any(has_unit_norm(np.delete(window, index, 1)) for index in range(QUATERNION_SIZE))
        if is_complete and has_unit_norm(window):
            first_columns.append(column)
            column += QUATERNION_SIZE
        else:
            column += 1
    return first_columns


class RotationFeatures(nn.Module):
    """Maps states (..., state) to their other columns, followed by six features for each quaternion."""

    def __init__(self, state_size: int, first_columns: Sequence[int]) -> None:
        super().__init__()
        quaternion_columns = torch.tensor(first_columns)[:, None] + torch.arange(QUATERNION_SIZE)
        other_columns = [column for column in range(state_size) if column not in quaternion_columns]
        coefficients = torch.zeros(QUATERNION_SIZE, QUATERNION_SIZE, FEATURES_PER_QUATERNION)
        for feature, element in enumerate(_MATRIX_ELEMENTS):
            for sign, first, second in map(tuple, element.split()):
                coefficients["xyzw".index(first), "xyzw".index(second), feature] = float(f"{sign}1")
        self.feature_count = FEATURES_PER_QUATERNION * len(first_columns)
        self.output_size = len(other_columns) + self.feature_count
        self.quaternion_columns: Tensor = nn.Buffer(quaternion_columns.flatten(), persistent=False)
        self.other_columns: Tensor = nn.Buffer(
            torch.tensor(other_columns, dtype=torch.int64), persistent=False
        )
        self.coefficients: Tensor = nn.Buffer(coefficients.flatten(0, 1), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        quaternions = states.index_select(-1, self.quaternion_columns).unflatten(-1, (-1, QUATERNION_SIZE))
        products = (quaternions[..., None] * quaternions[..., None, :]).flatten(-2)
        features = (products @ self.coefficients).flatten(-2)
        return torch.cat([states.index_select(-1, self.other_columns), features], -1)

    def get_source_columns(self) -> Tensor:
        """For each output, a column of the state that it is computed from."""
        first_columns = self.quaternion_columns[::QUATERNION_SIZE]
        return torch.cat([self.other_columns, first_columns.repeat_interleave(FEATURES_PER_QUATERNION)])
