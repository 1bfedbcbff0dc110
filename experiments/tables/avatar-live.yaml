title: "avatar_live against Im-Tex, at equal training time"
subjects: {option: captures, key: data.folder, required: false}
scales:
  small: [data.size=128, data.test_samples=50, trainer.max_minutes=4]
rows:
  avatar: {label: Im-Tex, preset: avatar}
  retuned:
    label: Im-Tex, with our optimiser
    preset: avatar
    overrides:
      - module.optimizer.betas=[0.9,0.99]
      - module.optimizer.clip_norm=1
      - module.optimizer.lr_scale.stack=3
  avatar_live: {label: avatar_live, preset: avatar_live}
