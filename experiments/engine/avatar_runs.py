"""Restore an avatar run's original ego network when it is resumed or evaluated."""

from pathlib import Path

from reangle.callbacks.checkpoints import AtomicCheckpointIO, list_checkpoints
from reangle.datamodules.base import SampleDataModule
from reangle.experiments.config.compose import resolve_section
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.methods.provenance import TrainingProvenance
from reangle.starters import FAST_MODEL
from reangle.weights import read_weights


def restore_avatar_data(data: SampleDataModule, experiment: Experiment) -> None:
    """Give `data` the ego network and camera split of the avatar saved in `run.dir`, if any.

    A `data.ego_model` that differs from the run's own is an explicit override, and is kept.
    """
    if (provenance := _read_provenance(experiment)) is None:
        return
    from reangle.datamodules.capture import CaptureDataModule
    from reangle.inference.ego_weights import find_training_weights

    if not isinstance(data, CaptureDataModule):
        return
    run = _get_run(experiment)
    data.training_config = run.config.get("data", {})
    if data.config.ego_model not in (None, data.training_config.get("ego_model")):
        return
    if weights := find_training_weights(run.path, provenance, "data.ego_model"):
        data.ego_weights = weights


def is_former_default(key: str, old: object, new: object, experiment: Experiment) -> bool:
    """Return whether `key` changed from null to "fast" in a format-1 run (the same network)."""
    if (key, old, new) != ("data.ego_model", None, FAST_MODEL):
        return False
    provenance = _read_provenance(experiment)
    return provenance is not None and not provenance.is_recorded


def _get_run(experiment: Experiment) -> RunDirectory:
    return RunDirectory(Path(str(experiment.run.dir)))


def _read_provenance(experiment: Experiment) -> TrainingProvenance | None:
    """Return None unless `experiment` trains an avatar and its run has saved weights."""
    if "ego_model" not in experiment.data:  # other runs need none of the avatar's slow imports
        return None
    from reangle.lightning_modules.rendernet import RenderNetModule

    if not issubclass(resolve_section(experiment, "module")[0], RenderNetModule):
        return None
    run, provenance = _get_run(experiment), TrainingProvenance()
    if run.record.get("finished") and run.model.is_file():
        provenance.load_entries(read_weights(run.model)[0], "provenance.")
    elif checkpoints := list_checkpoints(run.checkpoints):
        state = AtomicCheckpointIO().load_checkpoint(checkpoints[-1])["state_dict"]
        provenance.load_entries(state, "model.provenance.")
    else:
        return None
    return provenance
