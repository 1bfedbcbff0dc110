"""Inference with trained models on photos and egocentric video."""
