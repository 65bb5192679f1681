# The study's reactive behaviour cloning: 2,000 updates.
method: iql
trainer:
  max_epochs: 4
  check_val_every_n_epoch: 4
  gradient_clip_val: 10.0
data:
  updates: 500
