# Learning settings of the default world model, ranked on validation episodes.
name: learning
project: vtwm
method: random
metric:
  name: valid/peak_mae
  goal: minimize
command: [vtwm, wm, fit, --data.root=data/lift, "${args}"]
run_cap: 12
parameters:
  model.lr:
    distribution: log_uniform_values
    min: 0.001
    max: 0.012
  model.weight_decay:
    distribution: log_uniform_values
    min: 0.03
    max: 1.0
  model.width:
    values: [96, 128, 192]
  data.batch_size:
    values: [256, 512]
  seed_everything:
    values: [0, 1, 2]
