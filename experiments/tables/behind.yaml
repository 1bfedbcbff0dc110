title: "Views of people from behind: turns of 100° to 180°"
scales:
  smoke: [data.protocol=paper, data.behind=1]
  small: [data.protocol=paper, data.behind=1, data.test_samples=500, trainer.max_minutes=10]
  paper: [data.behind=1]
rows:
  extrapolation: {label: Zhu et al., preset: extrapolation}
  surround: {label: surround, preset: surround}
