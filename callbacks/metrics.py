"""Validation and test metrics, independent of the batch size and the device count."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from jaxtyping import Int
from torch import Tensor
from torchmetrics import Metric

from reangle.callbacks.losses import log_values
from reangle.errors import ReangleError
from reangle.metrics.images import Scores
from reangle.metrics.perceptual import Lpips

ScoresBySample = dict[int, dict[str, float]]  # sample index -> metric -> value


class SampleScores(Metric):
    """Accumulates per-sample scores across batches and ranks, deduplicated by sample index."""

    full_state_update = False
    indices: list[Tensor]
    values: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.metric_names: list[str] = []
        self.add_state("indices", [], dist_reduce_fx="cat")
        self.add_state("values", [], dist_reduce_fx="cat")

    def update(self, index: Int[Tensor, " b"], scores: Mapping[str, Scores]) -> None:
        self.metric_names = list(scores)
        self.indices.append(index)
        self.values.append(torch.stack([score.float() for score in scores.values()], 1))

    def compute(self) -> ScoresBySample:
        indices, values = (
            (torch.cat(state) if isinstance(state, list) else state).tolist()
            for state in (self.indices, self.values)
        )
        rows = dict(zip(indices, values, strict=True))
        return {
            index: dict(zip(self.metric_names, rows[index], strict=True)) for index in sorted(rows)
        }


@dataclass(frozen=True)
class EvaluationResult:
    """The per-sample scores of one validation or test epoch."""

    sample_scores: ScoresBySample
    fingerprint: str  # hash of the test samples' checksums; empty for validation

    @property
    def means(self) -> dict[str, float]:
        """Each metric's mean, ignoring NaNs. A metric that is NaN for all samples is omitted."""
        names = next(iter(self.sample_scores.values()))
        table = torch.tensor(
            [list(row.values()) for row in self.sample_scores.values()], dtype=torch.double
        )
        means = zip(names, table.nanmean(0).tolist(), strict=True)
        return {name: mean for name, mean in means if mean == mean}


class MetricsCallback(pl.Callback):
    """Scores each prediction with the module's `scores`, adding LPIPS on the test split.

    It logs the means as `val/NAME` and `test/NAME`, for `ModelCheckpoint` and `EarlyStopping`.
    """

    def __init__(self, lpips: str | None = None, lpips_samples: int | None = None) -> None:
        self.lpips_backbone, self.lpips_sample_count = lpips, lpips_samples
        self.scores = SampleScores()
        self.result: EvaluationResult | None = None
        self._lpips: Lpips | None = None
        self._checksums: dict[int, int] = {}

    def on_validation_batch_end(
        self, trainer: pl.Trainer, module: Any, prediction: Any, batch: Any, *_: Any
    ) -> None:
        self._update_scores(module, batch, module.scores(batch, prediction))

    def on_validation_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self._finalise_result(trainer, "val", "")

    def on_test_start(self, trainer: Any, *_: Any) -> None:
        indices = trainer.datamodule.get_evaluation_indices("test")
        self._last_lpips_index = indices[: self.lpips_sample_count][-1]

    def on_test_batch_end(
        self, trainer: pl.Trainer, module: Any, prediction: Any, batch: Any, *_: Any
    ) -> None:
        scores = module.scores(batch, prediction)
        pairs = module.image_pairs(batch, prediction) if self.lpips_backbone else {}
        for suffix, (image, target) in pairs.items():
            self._lpips = self._lpips or Lpips(str(self.lpips_backbone)).to(module.device)
            values = torch.full_like(batch["index"], torch.nan, dtype=torch.float)
            if (selected := batch["index"] <= self._last_lpips_index).any():
                values[selected] = self._lpips(image[selected], target[selected])
            scores[self._lpips.name + suffix] = values
        self._update_scores(module, batch, scores)
        self._checksums.update(
            zip(batch["index"].tolist(), batch["checksum"].tolist(), strict=True)
        )

    def on_test_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        checksums = sorted(merge_across_ranks(trainer, self._checksums).items())
        self._checksums = {}
        self._finalise_result(
            trainer, "test", hashlib.sha256(repr(checksums).encode()).hexdigest()[:16]
        )

    def _update_scores(
        self, module: pl.LightningModule, batch: Any, scores: Mapping[str, Scores]
    ) -> None:
        if not scores:
            raise ReangleError(
                f"{type(module).__name__}: nothing in its prediction can be scored on this data;"
                " check data.name, or override `scores`"
            )
        self.scores.to(module.device).update(batch["index"], scores)

    def _finalise_result(self, trainer: pl.Trainer, split: str, fingerprint: str) -> None:
        self.result = EvaluationResult(self.scores.compute(), fingerprint)
        self.scores.reset()
        module, means = trainer.lightning_module, self.result.means
        dtype = torch.float if module.device.type == "mps" else torch.double
        values = torch.tensor(list(means.values()), dtype=dtype, device=module.device)
        # During a fit, Lightning would send the values to the loggers at `global_step - 1`.
        is_fitting = trainer.state.fn == "fit"
        module.log_dict(
            {f"{split}/{name}": value for name, value in zip(means, values, strict=True)},
            logger=False if is_fitting else None,
            sync_dist=True,
        )
        if is_fitting and not trainer.sanity_checking:
            log_values(trainer, split, means)


def merge_across_ranks(trainer: pl.Trainer, local_values: dict[int, Any]) -> dict[int, Any]:
    """Return the union of every rank's `local_values`. All ranks must call this."""
    gathered = [local_values] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(gathered, local_values)
    return {index: value for rank_values in gathered for index, value in rank_values.items()}
