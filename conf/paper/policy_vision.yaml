# The study's actor-critic with the height reward, in a world model from paper/wm_vision.
method: actor-critic
trainer:
  max_epochs: 5
  check_val_every_n_epoch: 5
  gradient_clip_val: 10.0
data:
  updates: 500
model:
  reward: height
  inputs: vision
