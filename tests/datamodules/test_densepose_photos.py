import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from reangle.datamodules.densepose_photos import DensePosePhotosDataModule
from reangle.errors import ReangleError
from reangle.experiments.training import train
from reangle.formats.iuv import IUV, write_iuv
from reangle.weights import load_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

WIDTH, HEIGHT = 200, 150
BOX = 30, 20, 60, 120


def create_photo():
    """Create a photo with x in red, y in green, and the mask (the left half of BOX) in blue."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    person = (columns >= 30) & (columns < 60) & (rows >= 20) & (rows < 140)
    return np.dstack([columns, rows, 255 * person]).astype(np.uint8)


@pytest.fixture
def coco_path(tmp_path):
    """Annotations whose U and V are the point's position in the photo."""
    rng, images, annotations = np.random.default_rng(0), [], []
    left_half_rle = rle.encode(np.asfortranarray(np.tile(np.arange(256) < 128, (256, 1)), np.uint8))
    (tmp_path / "train2014").mkdir()
    for image_id in range(6):
        Image.fromarray(create_photo()).save(tmp_path / f"train2014/é {image_id}.png")
        images.append(
            {"id": image_id, "file_name": f"é {image_id}.png", "width": WIDTH, "height": HEIGHT}
        )
        annotations.append({"id": 100 + image_id, "image_id": image_id, "bbox": BOX})
        for _ in range(2):
            x, y = rng.uniform(10, 118, 40), rng.uniform(10, 245, 40)
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": image_id,
                    "bbox": BOX,
                    "dp_masks": [
                        [],
                        left_half_rle | {"counts": left_half_rle["counts"].decode()},
                        *[[]] * 12,
                    ],
                    "dp_x": x.tolist(),
                    "dp_y": y.tolist(),
                    "dp_I": [image_id + 2.0] * 40,
                    "dp_U": ((BOX[0] + x / 255 * BOX[2] - 0.5) / 255).tolist(),
                    "dp_V": ((BOX[1] + y / 255 * BOX[3] - 0.5) / 255).tolist(),
                }
            )
    path = tmp_path / "densepose.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations}), "utf-8-sig")
    return path


@pytest.fixture
def iuv_directory(tmp_path):
    pixels = create_photo()
    for index in range(5):
        Image.fromarray(pixels).save(tmp_path / f"Shot {index}.PNG")
        parts = (pixels[..., 2] > 0) * np.uint8(index)  # index 0 has an empty mask
        labels = IUV(parts, pixels.transpose(2, 0, 1)[:2], "open-chart-1")
        write_iuv(tmp_path / f"shot {index}_iuv.png", labels)
    return tmp_path


def build_datamodule(photos, annotations=None, assets=None):
    config = DensePosePhotosDataModule.Config(
        size=96, photos=str(photos), annotations=annotations and str(annotations)
    )
    data = DensePosePhotosDataModule(config, assets=assets)
    data.build_caches()
    return data


def assert_labels_align_with_image(sample):
    image, labelled = sample["image"].numpy().astype(int), sample["labelled"].numpy()
    assert ((image[2] > 127) != (sample["parts"].numpy() > 0)).mean() < 0.012
    interior = labelled & (image[2] == 255)
    assert interior.sum() > 30 and abs(image[:2] - sample["uv"].numpy())[:, interior].max() <= 1


@pytest.mark.parametrize("split", ["train", "test"])
def test_coco_labels_align_with_crop(coco_path, official_assets, split, monkeypatch):
    identity_curve = np.arange(256, dtype=np.uint8)
    monkeypatch.setattr(
        "reangle.datamodules.densepose_photos.sample_tone_curve", lambda rng: identity_curve
    )
    sample = build_datamodule(coco_path.parent, coco_path, official_assets).sample(split, 1)
    assert_labels_align_with_image(sample)
    assert sample["labelled"].sum() <= 40


def test_iuv_labels_align_with_crop(iuv_directory):
    sample = build_datamodule(iuv_directory).sample("test", 0)
    assert_labels_align_with_image(sample)
    assert (sample["labelled"] == (sample["parts"] > 0)).all()


def test_splits_share_no_photos(coco_path, official_assets):
    data = build_datamodule(coco_path.parent, coco_path, official_assets)
    parts_by_split = [
        {int(data.sample(split, i)["parts"].max()) for i in range(data.size(split) or 30)}
        for split in ("train", "val", "test")
    ]
    assert sorted(part for parts in parts_by_split for part in parts) == list(range(2, 8))


def test_coco_requires_official_chart(coco_path):
    with pytest.raises(ReangleError, match=r"densepose\.json.*UV_Processed\.mat"):
        build_datamodule(coco_path.parent, coco_path)


def test_iuv_images_in_another_chart_are_rejected(iuv_directory, official_assets):
    with pytest.raises(ReangleError, match=r"_iuv\.png: is in the chart `open-chart-1`"):
        build_datamodule(iuv_directory, assets=official_assets)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda document: document.pop("images"), "not COCO's JSON"),
        (
            lambda document: document.update(annotations=document["annotations"][:1]),
            "no annotation has dp_I",
        ),
        (lambda document: document["annotations"][1]["dp_U"].pop(), "annotation 1 needs"),
        (
            lambda document: document["annotations"][1]["dp_masks"][1].update(size=[9, 9]),
            "annotation 1",
        ),
        (
            lambda document: document["images"][2].update(file_name="gone.jpg"),
            "lacks 1 .* gone.jpg",
        ),
        (
            lambda document: [image.update(width=100) for image in document["images"]],
            "labels are for 100",
        ),
    ],
)
def test_invalid_annotation_file_is_rejected(coco_path, official_assets, corrupt, message):
    document = json.loads(coco_path.read_text("utf-8-sig"))
    corrupt(document)
    coco_path.write_text(json.dumps(document))
    with pytest.raises(ReangleError, match=message):
        build_datamodule(coco_path.parent, coco_path, official_assets)


def test_build_caches_rejects_resized_or_missing_photo(iuv_directory):
    Image.new("RGB", (20, 15)).save(iuv_directory / "Shot 3.PNG")
    with pytest.raises(ReangleError, match=r"Shot 3\.PNG: is 20 x 15"):
        build_datamodule(iuv_directory)
    (iuv_directory / "Shot 3.PNG").unlink()
    with pytest.raises(ReangleError, match="has no photo"):
        build_datamodule(iuv_directory)


def test_ego_dpnet_trained_on_coco_requires_official_chart(coco_path, official_assets):
    directory = coco_path.parent
    photo_overrides = [
        "stages.outside.data.name=densepose_photos",
        f"data.photos={directory}",
        f"data.annotations={coco_path}",
    ]
    overrides = ["scale=smoke", "logging.wandb=disabled"]
    train(
        "densepose",
        [*overrides, *photo_overrides, f"assets={official_assets}", f"run.dir={directory}/run"],
    )
    for stage in ("outside", "fisheye"):
        model = load_model(directory / "run" / stage)
        assert model.chart == "densepose"
        assert model.out.weight[:, 25:].any()  # the U and V weights are initialised to zero
    with pytest.raises(ReangleError, match=r"`densepose`, but `open-chart-1`.*UV_Processed\.mat"):
        train(
            "densepose",
            [*overrides, f"upstream.outside={directory}/run/outside", f"run.dir={directory}/mixed"],
        )
