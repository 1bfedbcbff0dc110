"""Multi-view captures of one person, and the views that are cropped from them."""
