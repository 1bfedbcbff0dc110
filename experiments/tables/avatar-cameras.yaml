title: "Avatars from a capture with no cap camera"
subjects: {option: captures, key: data.folder}
rows:  # with few views, a texture stack at 10x the learning rate overfits
  only_mv: {label: Only-MV, preset: only_mv, overrides: [module.optimizer.lr_scale.stack=1]}
  textured_mesh: {label: textured mesh, preset: textured_mesh}
  corrected_mesh:  # its texture is fitted to the same corrected views as avatar_video's
    label: textured mesh, corrected
    preset: textured_mesh
    overrides:
      - data.match_exposure=true
      - module.keep_detail=true
      - module.register_views=true
      - module.optimizer.lr_scale.stack=3
      - trainer.max_steps=200
  avatar_video: {label: avatar_video (ours), preset: avatar_video}
