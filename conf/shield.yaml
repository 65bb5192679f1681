# An epoch is a round: execute episodes behind the shield, then update its model.
seed_everything: 0
data:
  updates: 800
trainer:
  devices: 1
  max_epochs: 10
  gradient_clip_val: 10.0
  num_sanity_val_steps: 0
  enable_model_summary: false
