"""The LightGBM baseline: one model a horizon, stopped early on the validation days."""

import datetime as dt
import functools
from collections.abc import Callable, Sequence
from typing import Any

import lightgbm
import numpy as np

from features.scaling import Scaler
from features.steps import Steps
from marketdata.errors import MeowError
from training.dataset import Dataset
from training.labels import forward_returns
from training.split import Split

TRAIN_ROWS, VALIDATION_ROWS = 1_000_000, 200_000  # beyond these, a uniform sample; a row takes a byte a factor
MAX_TREES, PATIENCE = 1000, 30
PARAMETERS = {
    "objective": "l2",
    "learning_rate": 0.05,
    "num_leaves": 63,
    "min_data_in_leaf": 500,
    "feature_fraction": 0.5,
    "lambda_l2": 10,
    "max_bin": 63,
    "bin_construct_sample_cnt": 30_000,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}


class Boosting:
    """Trees on the unscaled factors. Like the network, they forecast the return over the label scale."""

    def __init__(self, data: Dataset, split: Split, scaler: Scaler, horizons: Sequence[int]) -> None:
        self.scaler = scaler
        train = _Sample(data, split.train, scaler, horizons, TRAIN_ROWS)
        validation = _Sample(data, split.val, scaler, horizons, VALIDATION_ROWS, train.binned)
        self.rows = len(train.labels)
        self.boosters = [
            lightgbm.train(
                PARAMETERS,
                train.labelled(column),
                MAX_TREES,
                [validation.labelled(column)],
                callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
            )
            for column in range(len(horizons))
        ]

    def run(self, steps: Steps) -> np.ndarray:
        """(steps, symbols, horizons) returns."""
        forecasts = np.zeros((*steps.present.shape, len(self.boosters)), np.float32)
        if len(rows := steps.factors[steps.present]):
            scaled = np.stack([booster.predict(rows) for booster in self.boosters], -1)
            forecasts[steps.present] = scaled * self.scaler.label_scale(rows)
        return forecasts

    def describe(self) -> dict[str, Any]:
        return {"rows": self.rows, "trees": [booster.best_iteration for booster in self.boosters]}


class _Sample:
    """Labelled rows of some days, binned once for all horizons without ever holding their factors as floats."""

    def __init__(
        self,
        data: Dataset,
        days: Sequence[dt.date],
        scaler: Scaler,
        horizons: Sequence[int],
        limit: int,
        bins_of: lightgbm.Dataset | None = None,
    ) -> None:
        share = limit / max(1, sum(int(steps.quoted.sum()) for steps in data.steps(days)))
        rng, open_day = np.random.default_rng(0), functools.lru_cache(1)(data.__getitem__)
        parts, labels, scales = [], [], []
        for steps in data.steps(days):
            returns = forward_returns(steps, horizons)
            cells = np.argwhere(~np.isnan(returns).all(-1) & (rng.random(steps.present.shape) < share)).T
            parts.append(_Rows(functools.partial(open_day, steps.schedule.day), cells.astype(np.int32)))
            labels.append(returns[*cells])
            scales.append(scaler.label_scale(steps.factors)[*cells])
        if not any(parts):
            raise MeowError("The baselines' days hold no label in these files: pass --no-baselines.")
        self.labels, self.scales = np.concatenate(labels), np.concatenate(scales)
        self.binned = lightgbm.Dataset([p for p in parts if len(p)], reference=bins_of, params=PARAMETERS).construct()

    def labelled(self, column: int) -> lightgbm.Dataset:
        """Weighted by the squared scale, so that the loss is the squared error of the return itself."""
        scale, label = self.scales[:, column], self.labels[:, column]
        weight = np.where(np.isnan(label), 1e-12, np.square(scale / scale.mean()))
        return self.binned.set_field("label", np.nan_to_num(label / scale)).set_field("weight", weight)


class _Rows(lightgbm.Sequence):
    """Some cells (2, rows) of one day, read from the cache as LightGBM asks for them."""

    def __init__(self, open_day: Callable[[], Steps], cells: np.ndarray) -> None:
        self.open_day, self.cells = open_day, cells

    def __len__(self) -> int:
        return self.cells.shape[1]

    def __getitem__(self, rows: int | slice | list[int]) -> np.ndarray:
        return self.open_day().factors[*self.cells[:, rows]].astype(np.float64)
