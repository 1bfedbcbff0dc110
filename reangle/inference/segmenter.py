"""Person segmentation: a DETR box prompts SAM 2.1, whose memory then follows them in a video."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8

from reangle.errors import ReangleError
from reangle.networks.hub import clamp_hub_timeouts

DETECTOR_MODEL_ID = "facebook/detr-resnet-50"
SAM_MODEL_ID = "facebook/sam2.1-hiera-tiny"
MIN_DETECTION_SCORE = 0.7
DETECTOR_SIZE_PX = 640
SAM_SIZE_PX = 1024
VIDEO_SAM_SIZE_PX = 384
VIDEO_MEMORY_LENGTH = 3  # the number of recent frames that `VideoSegmenter` attends to


class Segmenter:
    """Segments the largest person in an image. Each network is downloaded on first use."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __call__(self, colour: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "h w"]:
        """Return the matte of the largest detected person, or zeros if there is none."""
        height, width = colour.shape[:2]
        scale = min(1, SAM_SIZE_PX / max(height, width))
        size = max(round(width * scale), 32), max(round(height * scale), 32)
        image = cv2.resize(colour, size, interpolation=cv2.INTER_AREA)
        boxes = self.detect_people(image)
        if not len(boxes):
            return np.zeros((height, width), np.uint8)
        return self.predict_matte(image, boxes[0].tolist(), (width, height))

    @torch.inference_mode()
    def predict_matte(
        self,
        image: UInt8[np.ndarray, "h w 3"],
        box: Sequence[float],
        size: tuple[int, int],
        points: Float[np.ndarray, "n 2"] | None = None,
        sam_size: int = SAM_SIZE_PX,
    ) -> UInt8[np.ndarray, "height width"]:
        """Return the matte at `size` (width, height), prompted by `box` and foreground `points`.

        `box` is (left, top, right, bottom) and `points` are (x, y), both in pixels of `image`.
        The network's input has `sam_size` pixels a side, a multiple of 32.
        """
        processor, sam = _load_pretrained(
            SAM_MODEL_ID, "Sam2Processor", "Sam2Model", self.device, sam_size
        )
        scale = sam_size / np.array(image.shape[1::-1])
        pixels = _preprocess_image(processor, image, sam_size).to(self.device)
        prompts = {"input_boxes": pixels.new_tensor(np.tile(scale, 2) * box)[None, None]}
        if points is not None and len(points):
            prompts["input_points"] = pixels.new_tensor(scale * points)[None, None]
        masks = sam(pixels, **prompts, multimask_output=False).pred_masks
        logits = cv2.resize(masks[0, 0, 0].cpu().numpy(), size, interpolation=cv2.INTER_CUBIC)
        return np.clip(128 + 96 * logits, 0, 255).astype(np.uint8)

    @torch.inference_mode()
    def detect_people(self, image: UInt8[np.ndarray, "h w 3"]) -> Float[np.ndarray, "n 4"]:
        """Return each person's (left, top, right, bottom) in pixels, the largest first."""
        processor, detector = _load_pretrained(
            DETECTOR_MODEL_ID, "AutoImageProcessor", "DetrForObjectDetection", self.device
        )
        size = {"shortest_edge": DETECTOR_SIZE_PX, "longest_edge": DETECTOR_SIZE_PX}
        inputs = processor(images=image, size=size, return_tensors="pt").to(self.device)
        (detections,) = processor.post_process_object_detection(
            detector(**inputs), MIN_DETECTION_SCORE, [image.shape[:2]]
        )
        boxes = detections["boxes"][detections["labels"] == detector.config.label2id["person"]]
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        return boxes[areas.argsort(descending=True)].numpy(force=True)


class VideoSegmenter:
    """Segments the object of a first `mask` in later images, by SAM's memory of its appearance."""

    @torch.inference_mode()
    def __init__(
        self, device: torch.device, image: UInt8[np.ndarray, "h w 3"], mask: Bool[np.ndarray, "h w"]
    ) -> None:
        self._processor, self._sam = _load_pretrained(
            SAM_MODEL_ID, "Sam2VideoProcessor", "Sam2VideoModel", device, VIDEO_SAM_SIZE_PX
        )
        self._session = session = self._processor.init_video_session(inference_device=device)
        session.add_mask_inputs(session.obj_id_to_idx(0), 0, torch.tensor(mask)[None, None])
        session.obj_with_new_inputs = [0]
        self._frame_index = -1
        self.predict_mask(image)

    @torch.inference_mode()
    def predict_mask(self, image: UInt8[np.ndarray, "h w 3"]) -> Bool[np.ndarray, "h w"]:
        """Return the object's mask in the next `image`, which is empty if it is not visible."""
        self._frame_index += 1
        pixels = _preprocess_image(self._processor, image, VIDEO_SAM_SIZE_PX)
        logits = self._sam(self._session, self._frame_index, pixels).pred_masks[0, 0].cpu().numpy()
        # The session would keep every frame and its memory.
        del self._session.processed_frames[self._frame_index]
        memories = self._session.output_dict_per_obj[0]["non_cond_frame_outputs"]
        memories.pop(self._frame_index - VIDEO_MEMORY_LENGTH, None)
        if self._frame_index and logits.max() <= 0:  # keep the memories of the object
            del memories[self._frame_index]
            self._frame_index -= 1
            self._session.cache.clear_all()
        return cv2.resize(logits, image.shape[1::-1], interpolation=cv2.INTER_CUBIC) > 0


def _preprocess_image(processor: Any, image: UInt8[np.ndarray, "h w 3"], size: int) -> torch.Tensor:
    sizes = {"height": size, "width": size}
    return processor.image_processor(images=image, size=sizes, return_tensors="pt").pixel_values


@cache
def _load_pretrained(
    model_id: str,
    processor_class: str,
    model_class: str,
    device: torch.device,
    sam_size: int | None = None,
) -> tuple[Any, Any]:
    try:
        import transformers
    except ImportError:
        raise ReangleError(
            "provide a mask, or install reangle's `segment` extra to segment the person"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    clamp_hub_timeouts()
    try:
        processor = getattr(transformers, processor_class).from_pretrained(model_id)
        config = getattr(transformers, model_class).config_class.from_pretrained(model_id)
        if sam_size:
            config.image_size = config.prompt_encoder_config.image_size = sam_size
            feature_sizes = [[sam_size // stride] * 2 for stride in (4, 8, 16)]
            config.vision_config.backbone_feature_sizes = feature_sizes
            config.memory_attention_rope_feat_sizes = feature_sizes[-1]
        model = getattr(transformers, model_class).from_pretrained(model_id, config=config)
    except OSError:
        raise ReangleError(
            f"cannot download {model_id} from huggingface.co; provide a mask, or copy HF_HOME "
            "from a machine that has it"
        ) from None
    return processor, model.to(device)
