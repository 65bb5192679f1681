# The study's actor-critic with the height reward: 1,000 cloning updates, then 1,500 imagined ones.
method: actor-critic
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
  gradient_clip_val: 10.0
data:
  updates: 500
model:
  reward: height
