"""`reangle densepose` and `reangle pose` from Python. Both stream their input."""

from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import starmap
from pathlib import Path

import numpy as np

from reangle.body.inverse_kinematics import fit_body
from reangle.body.tracking import track_sequence
from reangle.errors import ReangleError
from reangle.formats.iuv import IUV, write_iuv
from reangle.formats.pose_file import PoseEstimate
from reangle.inference.ego import EgoPredictor, EgoResult
from reangle.inference.frame_outputs import IUV_SUFFIX, FrameOutputs
from reangle.inference.motion_export import PoseWriter
from reangle.inference.motion_export import get_overlay_directory as get_overlay_directory
from reangle.inference.pipeline import IMAGE_LOOKAHEAD, Pipeline
from reangle.io.frames import Frame, FrameReader
from reangle.memory import report_out_of_memory
from reangle.motion.upright import place_upright
from reangle.visualization.overlays import RgbImage, overlay_iuv, overlay_skeleton


def write_densepose(
    predictor: EgoPredictor, frames: FrameReader, output_directory: Path, overlays: bool = True
) -> None:
    """Write `<frame>_IUV.png` for each frame. Outputs of another input are never replaced."""
    frames = frames.adapt_to_calibration(predictor.lens.width, predictor.lens.height)
    outputs = FrameOutputs(frames, output_directory)
    outputs.require_replaceable()

    def label_frame(prediction: tuple[Frame, EgoResult]) -> tuple[Frame, IUV, RgbImage | None]:
        frame, iuv = prediction[0], prediction[1].iuv()
        return frame, iuv, overlay_iuv(frame.image, iuv) if overlays else None

    with (
        report_out_of_memory(frames.path),
        outputs.open_overlay_writer() if overlays else nullcontext() as write_overlay,
        closing(predictor.predict_frames(frames)) as predictions,
        Pipeline() as pipeline,
    ):
        for frame, iuv, overlay in pipeline.map(label_frame, predictions, IMAGE_LOOKAHEAD):
            with outputs.write_frame_file(frame, IUV_SUFFIX) as temporary_path:
                write_iuv(temporary_path, iuv)
            if write_overlay and overlay is not None:
                write_overlay(frame, overlay)


def write_poses(
    predictor: EgoPredictor, frames: FrameReader, output_path: Path, overlays: bool = True
) -> None:
    """Write the fitted Body as .npz, .bvh or .glb. A sequence is tracked with one body shape."""
    frames = frames.adapt_to_calibration(predictor.lens.width, predictor.lens.height)
    writer = PoseWriter(frames, output_path, overlays)
    if not predictor.predicts_joints:
        raise ReangleError("--model: has no joints; expected a run of `pose`, not `densepose`")
    frame_names, timestamps, lenses = [], [], []

    def record_frame(frame: Frame, result: EgoResult) -> EgoResult:
        frame_names.append(frame.name)
        timestamps.append(frame.timestamp)
        lenses.append(result.lens)
        return result

    with (
        report_out_of_memory(frames.path),
        closing(predictor.predict_frames(frames)) as predictions,
    ):
        results = starmap(record_frame, predictions)
        if frames.fps:
            observations = (
                replace(result.sighting(), timestamp=timestamps[-1]) for result in results
            )
            predicted_joints, fit = None, track_sequence(observations, frames.fps)
        else:
            predicted_joints = np.array([result.joints for result in results])
            fit = fit_body(predicted_joints)
        estimate = PoseEstimate(
            fit, place_upright(fit), frame_names, timestamps, frames.fps, predicted_joints
        )
        joints = estimate.compute_camera_joints()
        writer.write_outputs(
            estimate, lambda index, image: overlay_skeleton(image, joints[index], lenses[index])
        )
