"""Tuning of the distance, k and the vote weights: which trials to run, and which one wins."""

from dataclasses import replace

import numpy as np

from nearkin.model.cross_fitting import ScoreCrossFitter
from nearkin.model.dataset import Dataset
from nearkin.model.options import Options, Progress
from nearkin.model.pipeline import FittedPipeline, PipelineConfig
from nearkin.model.trials import DEFAULT_K, Evaluator, Trial, VoteGrid, create_evaluator
from nearkin.voting import GaussianWeighting

K_GRID = (1, 2, 3, 4, 5, 7, 9, 12, 15, 20, 25, 32, 40, 50, 64)
POWER_WEIGHTS = ("uniform", "distance", "distance_squared")
BANDWIDTH_STEPS = (1.0, 1.4, 0.7)  # Around the best of a grid whose values differ by a factor of 2.
MAX_TUNING_ROWS = 40_000  # Configurations are compared on a sample; votes are tuned on all rows.
MIN_SCORE_GAIN = 0.005  # Scores slow prediction down, so they must cut the loss by this fraction.


def tune_pipeline(data: Dataset, options: Options, progress: Progress) -> FittedPipeline:
    """Tune what the options leave open: first the configuration, then the vote."""
    evaluator, weights = create_evaluator(data, options), _list_weights(options)
    cross_fitter = ScoreCrossFitter(data, evaluator.factory)
    ks = [options.k] if options.k else _list_ks(data, weights[0])
    config, trial = _select_config(evaluator, cross_fitter, ks, weights[0], progress)
    if config.score_ratio and evaluator.train_scores is None:
        evaluator.train_scores = cross_fitter.compute_scores(np.arange(len(data)))
    trial = _tune_vote(evaluator, config, trial, ks, weights, progress)
    transformer = evaluator.fit_final_transformer(config)
    if isinstance(weighting := trial.weighting, GaussianWeighting):
        name, bandwidth = "gaussian", weighting.bandwidth * transformer.compute_spread(data.values)
    else:
        name, bandwidth = weighting, 0.0
    if config.score_ratio:
        weight = config.score_ratio * transformer.compute_spread(data.values)
        transformer = replace(transformer, score_model=cross_fitter.model, score_weight=weight)
    return FittedPipeline(
        config=config,
        transformer=transformer,
        k=min(options.k or trial.k, len(data)),
        weights=name,
        ks=trial.ks,
        scores=trial.scores,
        intervals=trial.intervals,
        bandwidth=bandwidth,
        prior_weight=trial.prior_weight,
        train_scores=evaluator.train_scores if config.score_ratio else None,
    )


def compute_scores_by_k(
    data: Dataset, options: Options, pipeline: FittedPipeline
) -> tuple[list[int], list[float]]:
    """Return the values of k with the scores that tuning gave them or, if k was set, would have."""
    if len(pipeline.ks) > 1 or not (evaluator := create_evaluator(data, options)).splits:
        return pipeline.ks, pipeline.scores
    evaluator.train_scores = pipeline.train_scores
    grid = VoteGrid([*_list_ks(data, pipeline.weights), pipeline.k], [pipeline.weights])
    if pipeline.bandwidth:
        bandwidth = pipeline.bandwidth / pipeline.transformer.compute_spread(data.values)
        grid = VoteGrid(grid.ks, [GaussianWeighting(bandwidth)], [pipeline.prior_weight])
    trial = evaluator.run_trial(pipeline.config, grid)
    return trial.ks, trial.scores


def _list_weights(options: Options) -> list[str]:
    """Return the names of the weightings to compare. Configurations are compared by the first."""
    if options.weights:
        return [options.weights]
    if options.is_textbook:
        return ["uniform"]
    return list(POWER_WEIGHTS) if options.k else ["gaussian"]


def _list_ks(data: Dataset, weights: str) -> list[int]:
    """Return the grid of k up to a fifth of the rows, or half if a kernel discounts far ones."""
    max_k = max(len(data) / (2 if weights == "gaussian" else 5), DEFAULT_K)
    return [k for k in K_GRID if k <= max_k]


def _select_config(
    full_evaluator: Evaluator,
    cross_fitter: ScoreCrossFitter,
    ks: list[int],
    weights: str,
    progress: Progress,
) -> tuple[PipelineConfig, Trial | None]:
    """Return the best configuration, and its trial if it had one on all rows."""
    evaluator, data, factory = full_evaluator, full_evaluator.data, full_evaluator.factory
    configs = factory.list_configs()
    has_variants = factory.list_refinements(configs[0]) or factory.list_score_configs(configs)
    if not (evaluator.splits and (len(configs) > 1 or has_variants)):
        return configs[0], None
    sample = np.arange(len(data))
    if len(data) > MAX_TUNING_ROWS:
        sample, row_weights = data.sample_rows(sample, MAX_TUNING_ROWS, balance=False)
        evaluator = create_evaluator(data.take(sample), evaluator.options, row_weights)
    trials: dict[PipelineConfig, Trial] = {}

    def rank_configs(candidates: list[PipelineConfig]) -> list[PipelineConfig]:
        """Return all configurations so far, best first, after trying `candidates`."""
        for count, config in enumerate(candidates, 1):
            grid = evaluator.create_grid(config, ks, [weights])
            trials[config] = evaluator.run_trial(config, grid)
            progress("Choosing the distance", count, len(candidates))
        return sorted(trials, key=compute_penalized_loss)

    def compute_penalized_loss(config: PipelineConfig) -> float:
        return trials[config].loss / (1 - MIN_SCORE_GAIN if config.score_ratio else 1)

    progress("Choosing the distance", 0, len(configs))
    modes = sorted({config.metric_learning for config in configs} - {"equal"})
    evaluator.factory.fit_linear_transforms(modes, [s.train_indices for s in evaluator.splits])
    ranked = rank_configs(factory.list_refinements(rank_configs(configs)[0]))
    if (score_configs := factory.list_score_configs(ranked)) and cross_fitter.is_applicable:
        progress("Fitting scores", 0, 1)
        evaluator.train_scores = cross_fitter.compute_scores(sample)
        progress("Fitting scores", 1, 1)
        if cross_fitter.has_significant_correlation(sample, evaluator.train_scores):
            ranked = rank_configs(score_configs)
    return ranked[0], trials[ranked[0]] if evaluator is full_evaluator else None


def _tune_vote(
    evaluator: Evaluator,
    config: PipelineConfig,
    config_trial: Trial | None,
    ks: list[int],
    weights: list[str],
    progress: Progress,
) -> Trial:
    """Return the best k and weighting. A Gaussian kernel is first tuned at the largest k."""
    if trial := evaluator.skip_trial(ks, weights):
        return trial
    progress("Choosing k", 0, 1)
    grid = VoteGrid(ks, weights)
    if weights == ["gaussian"]:
        trial = config_trial or evaluator.run_trial(
            config, evaluator.create_grid(config, ks, weights)
        )
        assert isinstance(trial.weighting, GaussianWeighting)
        kernels = [GaussianWeighting(trial.weighting.bandwidth * step) for step in BANDWIDTH_STEPS]
        grid = VoteGrid(ks, kernels, [trial.prior_weight])
    trial = evaluator.run_trial(config, grid)
    if grid.is_gaussian and not evaluator.options.weights:
        # One bandwidth cannot suit rows whose density varies widely, as on a map. 1/d² has none.
        rival = evaluator.run_trial(config, VoteGrid(ks, ["distance_squared"]))
        trial = rival if evaluator.is_clearly_better(rival, trial) else trial
    progress("Choosing k", 1, 1)
    return trial
