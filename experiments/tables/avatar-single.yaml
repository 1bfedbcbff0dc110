title: "Avatars from one camera (Hu et al., 2021, table 1)"
subjects: {option: captures, key: data.folder, required: false}
scales:  # all rows load the ego stream, so that their test data is the same
  smoke: &one_camera [data.cameras=1, data.ego=true]
  small: [data.cameras=1, data.ego=true, data.size=128, data.test_samples=50, trainer.max_steps=400]
  paper: *one_camera
rows:
  avatar: {label: Im-Tex, preset: avatar}
  pix2pixhd: {label: Pix2PixHD, preset: pix2pixhd}
  ex_tex: {label: Ex-Tex, preset: ex_tex}
  only_ego: {label: Only-Ego, preset: only_ego}
  only_mv: {label: Only-MV, preset: only_mv}
  fea_net: {label: Fea-Net, preset: fea_net}
  textured_mesh: {label: textured mesh, preset: textured_mesh}
  avatar_live: {label: avatar_live (ours), preset: avatar_live}
