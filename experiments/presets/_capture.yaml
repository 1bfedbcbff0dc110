# The data that EgoRenderer and its baselines share.
data: {name: capture}
scales:
  smoke:
    data:
      size: 48
      ego_size: 48
      ego_model: fast
      studio: {frames: 10, cameras: 3, size: 64}
  paper:
    data:
      size: 512  # ours
      ego_size: 512  # ours
      test_samples: 2000  # ours
      studio:
        cameras: 11  # published, for the outdoor subjects
        frames: 5000  # ours
        size: 800  # ours
