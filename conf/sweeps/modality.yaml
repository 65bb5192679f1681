# Which senses matter: modality × seed, with the shuffled controls.
name: modality
project: vtwm
method: grid
metric:
  name: valid/peak_mae
  goal: minimize
command: [vtwm, wm, fit, --data.root=data/lift, "${args}"]
parameters:
  model.inputs:
    values: [both, touch, vision, shuffled-touch, shuffled-actions]
  seed_everything:
    values: [0, 1, 2]
