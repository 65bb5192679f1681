# The study's two world models, three seeds each.
name: paper_modality
project: vtwm
method: grid
metric:
  name: valid/peak_mae
  goal: minimize
command: [vtwm, wm, fit, --config=paper/wm, --data.root=data/lift, "${args}"]
parameters:
  model.inputs:
    values: [both, vision]
  seed_everything:
    values: [0, 1, 2]
