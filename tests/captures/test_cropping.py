import numpy as np
from PIL import ExifTags, Image

from reangle.captures.cropping import PersonCropper
from reangle.captures.reading import read_capture


def crop_first_frame(capture):
    cropper = PersonCropper(capture, "a")
    ((frame, image),) = cropper.read_frames([0])
    return cropper.crop_person(frame, image, cropper.build_camera(frame, 64))


def test_mask_in_stored_orientation_follows_exif_orientation_of_frame(writer):
    capture = read_capture(writer.write_reangle())
    expected, stream = crop_first_frame(capture), capture.camera_streams["a"]
    frame_path, mask_path = stream.frames.files[0], stream.masks.files[0]
    frame, mask = (np.array(Image.open(path)) for path in (frame_path, mask_path))
    for orientation, quarter_turns in ((3, 2), (6, 1)):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(np.rot90(frame, quarter_turns)).save(frame_path, exif=exif)
        Image.fromarray(np.rot90(mask, quarter_turns)).save(mask_path)
        np.testing.assert_equal(crop_first_frame(capture), expected)
