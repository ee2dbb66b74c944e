"""Exact neighbor search. `Index` is the one interface; the back ends behind it all agree."""

from nearkin.backends.results import SearchParameters, SearchResult
from nearkin.metrics.registry import Metric, resolve_metric
from nearkin.search.index import Index

__all__ = ["Index", "Metric", "SearchParameters", "SearchResult", "resolve_metric"]
