# The study's implicit Q-learning: 2,000 cloning updates, then 10,000 of its own.
method: iql
trainer:
  max_epochs: 24
  check_val_every_n_epoch: 24
  gradient_clip_val: 10.0
data:
  updates: 500
