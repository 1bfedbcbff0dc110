import torch

from reangle.visualization.panels import build_view_panels


def build_flow_panels(target_offset_px, predicted_offset_px):
    """Return the target's and the prediction's panels for uniform horizontal flows."""
    unit_flow = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1).expand(2, 2, 4, 4)
    pair = {"flow": target_offset_px * unit_flow, "visible": torch.ones(2, 1, 4, 4)}
    panels = build_view_panels(pair, {"flow": predicted_offset_px * unit_flow})
    return panels["true_flow"], panels["flow"]


def test_flow_panels_share_one_colour_scale():
    target, prediction = build_flow_panels(8.0, 4.0)
    torch.testing.assert_close(1 - prediction, (1 - target) / 2, atol=0.01, rtol=0)


def test_non_finite_predicted_flow_is_drawn_as_no_motion():
    target, prediction = build_flow_panels(8.0, torch.nan)
    assert (prediction == 1).all()
    assert not (target == 1).all()
