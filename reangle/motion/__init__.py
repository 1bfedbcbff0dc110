"""Motion clips: built in, or retargeted from motion capture."""
