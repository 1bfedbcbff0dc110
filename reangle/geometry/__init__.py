"""Camera models, rotations, image warping, optical flow and meshing."""
