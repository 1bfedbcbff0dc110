title: "Pose and DensePose from a cap-mounted fisheye"
data:
  name: fisheye
  test_samples: 200
  size: 256
  outside: false
  plain: 0.0
  folder: null
metrics: {lpips: null, lpips_samples: null}
