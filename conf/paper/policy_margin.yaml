# The study's actor-critic with the height reward, penalising the calibrated bound.
method: actor-critic
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
  gradient_clip_val: 10.0
data:
  updates: 500
model:
  reward: height
  margin: true
