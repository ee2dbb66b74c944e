"""Recommendations from the nearest neighbors of items or of users."""

from nearkin.recommend.recommender import Recommender
lazy from nearkin.recommend.evaluation import RecommenderEvaluation

__all__ = ["Recommender", "RecommenderEvaluation"]
