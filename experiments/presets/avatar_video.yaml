# Ours: avatar_live with no ego stream, for a short capture with inexact poses, such as an imported video.
extends: avatar_live
module:
  model: {ego: none, min_alpha: 0.03}
  optimizer: {lr: 3e-3}
  weights: {texture: 30, alpha: 150}
  keep_detail: true
  register_views: true
data: {ego: false, match_exposure: true}
scales:
  small:
    data: {batch_size: 1}
  paper:
    module:
      optimizer: {lr: 1e-3}
