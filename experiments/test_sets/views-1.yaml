title: "Views from one photo, turned by up to 90°"
data:
  name: views
  test_samples: 128
  size: 200
  protocol: photo
  behind: 0.0
  targets: true
  hidden: false
  flow: true
  compact: false
  shape_only: []
  lively: 0.0
  split: people
  models: 10000
  meshes: null
  folder: null
added_data: {train_behind: 0.0}
metrics: {lpips: vgg, lpips_samples: 32}
