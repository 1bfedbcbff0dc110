"""Typed configs, and the presets, overrides and files that they are composed from."""
