"""A person's masks, Body and camera from the video of an ordinary, uncalibrated camera."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from reangle.body.inverse_kinematics import BodyFit
from reangle.body.monocular_fit import DEFAULT_HEIGHT_M, fit_monocular_sequence
from reangle.body.observations import View
from reangle.body.open_body import open_body
from reangle.body.parameters import SHAPE
from reangle.body.sequence_fit import Parameters, SequenceFitter
from reangle.errors import ReangleError
from reangle.geometry.cameras import Pinhole, compute_levelling_transform
from reangle.geometry.rotations import normalise_vectors
from reangle.inference.joint_detection import Detection, JointDetector, observe_frames
from reangle.inference.layer_network import MAX_TILT_SINE
from reangle.inference.mask_propagation import RgbImage
from reangle.inference.person_track import PersonTrack, track_person
from reangle.inference.predictor import Predictor
from reangle.io.frames import FrameReader
from reangle.io.video import DECODER_VERSION
from reangle.memory import report_out_of_memory
from reangle.outputs import hash_files
from reangle.people.fitted_body import BodySequence, ShapedBody
from reangle.storage import compute_content_key

HEIGHT_RANGE_M = 1.3, 2.2  # that the Body's shapes cover
_Y_DOWN_TO_Y_UP = np.diag([1.0, -1, -1, 1])


@dataclass(frozen=True)
class VideoPose:
    """One person in each frame of a video, in metres, in a y-up world whose floor is y = 0.

    The camera is fixed and looks along -z. Without the person, a pose is NaN and a mask is empty.
    """

    timestamps: Float[np.ndarray, "t"]  # in seconds from the first frame
    masks: PersonTrack  # `masks[frame]` is a uint8 matte of the frame's size
    camera: Pinhole
    body_sequence: BodySequence
    fit_errors: Float[np.ndarray, "t"]  # the joints' mean distance from their detections, in metres


def estimate_video_pose(
    frames: FrameReader | Path | str,
    model: Path | str | None = None,
    device: str | None = None,
    *,
    height: float | None = None,
) -> VideoPose:
    """Follow the most prominent person in `frames`, and fit the Body to them.

    `model` is a `turn` model with a joint head. `height` is the person's in metres, by default 1.7,
    and sets the scale. The masks are cached on disk.
    """
    reader = frames if isinstance(frames, FrameReader) else FrameReader.open(frames)
    if height is not None and not HEIGHT_RANGE_M[0] <= height <= HEIGHT_RANGE_M[1]:
        raise ReangleError(
            "--height {:g}: expected {} to {} metres".format(height, *HEIGHT_RANGE_M)
        )
    if not reader.fps and len(reader.image_paths) > 1:
        raise ReangleError(f"{reader.path}: is a directory; give its frame rate with --fps")
    predictor = Predictor(model, device)
    detector = JointDetector(predictor)
    key = compute_content_key(DECODER_VERSION, hash_files(reader.source_paths), reader.fps)
    with report_out_of_memory(reader.path):
        track = track_person(lambda: _read_frames(reader), reader.path, key, predictor.device)
        images = (image for _, image in _read_frames(reader))
        return fit_person_track(detector, images, track, reader.path, height or DEFAULT_HEIGHT_M)


def fit_person_track(
    detector: JointDetector,
    images: Iterable[RgbImage],
    track: PersonTrack,
    path: Path,
    height: float = DEFAULT_HEIGHT_M,
) -> VideoPose:
    """Estimate the camera and fit the Body, given the `images` of `path` and their `track`."""
    observations, detections = observe_frames(
        detector, zip(images, track, strict=True), track.timestamps, track.matches
    )
    if not detections:
        raise ReangleError(f"{path}: no person found; expected one in full view")
    camera = estimate_camera(detections, track[0].shape)
    fitter = SequenceFitter(open_body(), [View(camera, observations)], track.timestamps, height)
    parameters, view = fit_monocular_sequence(fitter)
    parameters[~observations.is_visible] = np.nan
    sequence = build_body_sequence(parameters, f"estimated from {path.name}")
    camera, is_detected = (
        camera.with_extrinsics(view.camera.world_to_camera),
        observations.has_joints,
    )
    errors = view.compute_joint_errors(sequence.joints)[is_detected]
    errors = np.interp(track.timestamps, track.timestamps[is_detected], errors)
    errors[~sequence.is_tracked] = np.nan
    return VideoPose(track.timestamps, track, camera, sequence, errors)


def estimate_camera(detections: Sequence[Detection], shape: tuple[int, ...]) -> Pinhole:
    """Return the camera of frames of `shape` at the origin of a y-up world, from the network."""
    height, width = shape[:2]
    focal = float(np.median([detection.focal for detection in detections]))
    centre = (width - 1) / 2, (height - 1) / 2
    ups = []
    for detection in detections:
        x, z = detection.tilt.clip(-MAX_TILT_SINE, MAX_TILT_SINE)
        # The network's camera has its optical axis through its own principal point.
        axis = normalise_vectors(np.r_[detection.principal_point - centre, focal])
        right = normalise_vectors(np.cross((0, 1, 0), axis))
        ups.append(x * right - np.sqrt(1 - x**2 - z**2) * np.cross(axis, right) + z * axis)
    levelling = compute_levelling_transform(normalise_vectors(np.median(ups, 0)))
    return Pinhole(
        width=width,
        height=height,
        focal=(focal, focal),
        centre=centre,
        world_to_camera=levelling.T @ _Y_DOWN_TO_Y_UP,
    )


def build_body_sequence(parameters: Parameters, description: str) -> BodySequence:
    """Convert a fit of the open Body, which is NaN where the person is absent, to a sequence."""
    shape = np.nanmedian(parameters[:, SHAPE], 0)
    fit = BodyFit.from_parameters(open_body(), parameters, shape, 0 * parameters[:, 0])
    shaped_body = ShapedBody(open_body(), shape)
    return BodySequence(shaped_body, fit.rotations, fit.translations, description)


def _read_frames(reader: FrameReader) -> Iterator[tuple[float, RgbImage]]:
    first_shape = None
    for frame in reader:
        if frame.image.shape != (first_shape := first_shape or frame.image.shape):
            raise ReangleError(
                "{}: has a frame of {}x{}, but the first is {}x{}; give all frames one size".format(
                    frame.source_path, *frame.image.shape[1::-1], *first_shape[1::-1]
                )
            )
        yield frame.timestamp or 0.0, frame.image
