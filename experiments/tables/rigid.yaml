title: "Views of rigid objects (Zhu et al., 2018, table 2)"
subjects: {option: meshes, key: data.meshes}
scales:
  small: [data.test_samples=2000, trainer.max_minutes=20]
rows:
  vsap: {label: VSAP, preset: vsap, overrides: [data.protocol=rigid]}
  extrapolation: {label: Zhu et al., preset: extrapolation, overrides: [data.protocol=rigid]}
published:  # shown for directories named car and chair
  VSAP (car): {mse: 265.1, ssim: 0.9061}
  Zhu et al. (car): {mse: 263.4, ssim: 0.9058}
  VSAP (chair): {mse: 499.3, ssim: 0.8890}
  Zhu et al. (chair): {mse: 464.3, ssim: 0.8904}
