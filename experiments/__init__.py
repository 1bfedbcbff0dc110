"""Configs, presets, the runner, reports and the command line."""
