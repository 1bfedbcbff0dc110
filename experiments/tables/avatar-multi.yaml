title: "Avatars from many cameras (Hu et al., 2021, table 2)"
subjects: {option: captures, key: data.folder, required: false}
scales:
  small: [data.size=128, data.test_samples=50]
rows:  # all rows load the ego stream, even if unused, so that their test data is the same
  avatar: {label: Im-Tex, preset: avatar, repeats: 3}
  pix2pixhd: {label: Pix2PixHD, preset: pix2pixhd, overrides: [data.ego=true]}
  ex_tex: {label: Ex-Tex, preset: ex_tex}
  only_ego: {label: Only-Ego, preset: only_ego}
  only_mv: {label: Only-MV, preset: only_mv, overrides: [data.ego=true]}
  fea_net: {label: Fea-Net, preset: fea_net}
  textured_mesh: {label: textured mesh, preset: textured_mesh, overrides: [data.ego=true]}
  avatar_live: {label: avatar_live (ours), preset: avatar_live}
