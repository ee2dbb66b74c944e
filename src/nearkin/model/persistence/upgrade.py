"""Upgrades of a stored description, one format version at a time.

A step edits plain JSON and uses none of the model's classes, so it stays valid when they change.
"""

import json
import re

from nearkin.container import Json, Tensors


def upgrade_description(description: Json, tensors: Tensors, version: int) -> None:
    """Convert `description` in place from format `version` to the current format."""
    for upgrade_step in _UPGRADE_STEPS[version - 1 :]:
        upgrade_step(description, tensors)


def _upgrade_from_format_1(description: Json, tensors: Tensors) -> None:
    description["encoding"] = None
    data = description["data"]
    data["target"]["type"] = "ClassTarget" if data["target"]["labels"] else "NumericTarget"
    for column in (*data["columns"], *description["shown"], data["target"]["column"]):
        column["format"] = _convert_spelling(json.loads(column.pop("spelling") or "{}"))


def _convert_spelling(spelling: Json) -> Json:
    """Return the ColumnFormat that parses new rows as format 1 did for this `spelling`."""
    convention, unit = spelling.get("convention", ""), spelling.get("unit", "")
    is_mostly_above_one = spelling.get("above_one", False)
    is_date_order = convention.endswith("-first")
    return {
        "type": "ColumnFormat",
        "decimal_mark": "" if is_date_order else convention,
        "thousands_mark": "",
        "unit": re.sub(r"^([^\W\d_]{2})s$", r"\1", unit),  # Format 1 kept the plural in "lbs".
        "outlier_units": [],
        "accepts_any_unit": True,
        "max_unitless_value": 1.0 if unit == "%" and not is_mostly_above_one else None,
        "is_mostly_above_one": is_mostly_above_one,
        "duration_format": "h:mm",
        "date_order": convention if is_date_order else "",
        "max_year": 2068,
        "has_unparsable_cells": spelling.get("has_strays", False),
        "is_na_a_value": spelling.get("na_is_a_value", False),
    }


def _upgrade_from_format_2(description: Json, tensors: Tensors) -> None:
    method = description["method"]
    method |= {"bandwidth": 0.0, "prior_weight": 0.0, "train_scores": None}
    method["recipe"]["score_ratio"] = 0.0
    method["space"] |= {"score_model": None, "score_weight": 0.0}


_UPGRADE_STEPS = (_upgrade_from_format_1, _upgrade_from_format_2)
