"""Frozen test sets: their content check, and the scoring of any method on them."""
