"""An index of vectors with IDs, filters, removal and saving. See docs/vectors.md."""

from nearkin.vectors.index import VectorIndex

__all__ = ["VectorIndex"]
