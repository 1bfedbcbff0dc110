"""Overlays and image panels for inspecting predictions."""
