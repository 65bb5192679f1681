# The clone that the study's actor-critics start from.
method: actor-critic
trainer:
  max_epochs: 2
  check_val_every_n_epoch: 2
  gradient_clip_val: 10.0
data:
  updates: 500
model:
  clone_only: true
