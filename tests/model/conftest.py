import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def loans():
    """Return a factory of mixed tables with missing values and the target `repaid`."""

    def create_table(n_rows=200, seed=0):
        rng = np.random.default_rng(seed)
        income = rng.lognormal(10, 0.5, n_rows).round()
        debt = rng.uniform(0, 1, n_rows).round(2)
        job = rng.choice(["clerk", "nurse", "student"], n_rows)
        score = np.log(income) - 10 - 3 * (debt - 0.5) - (job == "student")
        age = np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(18, 70, n_rows))
        columns = {
            "income": income,
            "debt": debt,
            "job": job,
            "age": pl.Series(age, nan_to_null=True),
            "owner": rng.random(n_rows) < 0.4,
            "repaid": np.where(score + rng.normal(0, 0.4, n_rows) > -0.9, "yes", "no"),
        }
        return pl.DataFrame(columns)

    return create_table


@pytest.fixture(scope="session")
def messages():
    """Return a factory of messages that mix a few informative words with common ones."""

    def create_table(n_rows=150, seed=0):
        rng = np.random.default_rng(seed)
        common = [f"word{number}" for number in range(40)]
        informative = {
            "spam": ["win", "prize", "free", "cash"],
            "ham": ["mum", "lunch", "home", "late"],
        }
        labels = rng.choice(["spam", "ham"], n_rows, p=[0.3, 0.7])
        texts = [
            " ".join([*rng.choice(common, 3), *rng.choice(informative[label], 3)])
            for label in labels
        ]
        return pl.DataFrame({"message": texts, "label": labels})

    return create_table
