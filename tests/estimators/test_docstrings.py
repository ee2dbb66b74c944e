"""Public docstrings list every parameter and fitted attribute, and have an example."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest

import nearkin.dask
import nearkin.estimators

EXPORTS = [
    getattr(module, name)
    for module in (nearkin.estimators, nearkin.dask)
    for name in module.__all__
    if getattr(getattr(module, name), "__module__", "").startswith("nearkin")
]
CLASSES = [export for export in EXPORTS if inspect.isclass(export)]
METHODS = {
    method: None
    for estimator_class in CLASSES
    for name, method in inspect.getmembers(estimator_class, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("nearkin")
}


def get_qualified_name(target):
    return f"{target.__module__}.{target.__qualname__}"


def list_section_entries(target, section):
    match = re.search(rf"^{section}\n-+\n(.*?)\n\n", inspect.getdoc(target), re.M | re.S)
    return re.findall(r"^(\w+) : ", match[1], re.M) if match else []


@pytest.mark.parametrize("target", [*EXPORTS, *METHODS], ids=get_qualified_name)
def test_docstring_lists_parameters_in_order_and_has_example(target):
    expected = [name for name in inspect.signature(target).parameters if name != "self"]
    assert list_section_entries(target, "Parameters") == expected
    assert ">>> " in inspect.getdoc(target)


@pytest.mark.parametrize(
    "name",
    [each.__name__ for each in CLASSES if hasattr(each, "fit") and "dask" not in each.__module__],
)
def test_docstring_lists_fitted_attributes(name):
    estimator = getattr(nearkin, name)().fit(pd.DataFrame({"x": range(21)}), np.arange(21) % 2)
    expected = {key for key in vars(estimator) if key.endswith("_") and not key.startswith("_")}
    assert set(list_section_entries(type(estimator), "Attributes")) == expected
