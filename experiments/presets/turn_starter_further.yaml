# The second half of the `turn_starter` recipe. Requires `init=runs/turn_starter`.
extends: turn_starter
seed: 1
data: {lively: 0.6}
module:
  weights: {silhouette: 1}
  painted: 0.33
  replay: {samples: 8}
trainer: {max_steps: 5800}
