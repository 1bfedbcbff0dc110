title: "An avatar of the synthetic capture, from held-out cameras and frames"
data:
  name: capture
  test_samples: 50
  size: 192
  folder: null
  every: 1
  studio: {frames: 250, cameras: 9, size: 320, actor: 2}
  cameras: null
  train_cameras: []
  test_cameras: [cam04, cam08]
  ego: true
  ego_model: fast
  ego_size: 192
metrics: {lpips: vgg, lpips_samples: 50}
added_data: {match_exposure: false}
