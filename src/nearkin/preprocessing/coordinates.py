"""The latitude and the longitude that the haversine metric needs."""

import numpy as np

from nearkin.errors import InputError, format_option
from nearkin.preprocessing.column_names import find_latitude_name
from nearkin.preprocessing.schema import Column, FeatureType

MAX_LATITUDE = 90


def order_coordinates(columns: list[Column], notes: list[str]) -> list[Column]:
    """Return the latitude column and then the longitude column.

    The names decide, or else the ranges. Failing both, the order stays and `notes` say so.
    """
    if [column.feature_type for column in columns] != [FeatureType.NUMBER] * 2:
        raise InputError(
            "haversine needs exactly two numeric features, latitude and longitude in degrees. "
            f"Name them in the {format_option('use')} option"
        )
    first, second = columns
    if name := find_latitude_name(first.name, second.name):
        return columns if name == first.name else [second, first]
    if _is_out_of_range(first.values).any():
        return [second, first]
    if not _is_out_of_range(second.values).any():
        notes.append(
            f'Taking "{first.name}" as the latitude and "{second.name}" as the longitude. '
            "If they are the reverse, rename them."
        )
    return columns


def check_latitudes(name: str, values: np.ndarray, row_numbers: np.ndarray | None = None) -> None:
    """Raise `InputError` for a latitude beyond 90 degrees. Rows are numbered from 1 by default."""
    if len(indices := np.flatnonzero(_is_out_of_range(values))):
        row_number = indices[0] + 1 if row_numbers is None else row_numbers[indices[0]]
        raise InputError(
            f'row {row_number}: the latitude "{name}" is {values[indices[0]]:g}, outside '
            f"-{MAX_LATITUDE} to {MAX_LATITUDE} degrees. Check that latitude and longitude "
            "are in degrees and not swapped"
        )


def _is_out_of_range(latitudes: np.ndarray) -> np.ndarray:
    return np.abs(latitudes) > MAX_LATITUDE
