# The study's actor-critic: reward × margin × seed, in the newest world model.
name: reward_margin
project: vtwm
method: grid
metric:
  name: executed/success
  goal: maximize
command: [vtwm, policy, fit, --config=paper/policy, --world_model=runs/wm/latest, "${args}"]
parameters:
  model.reward:
    values: [native, height]
  model.margin:
    values: [false, true]
  seed_everything:
    values: [0, 1, 2]
