# The default policy. An epoch is a round: collect, refit the world model, improve in imagination, judge.
seed_everything: 0
trainer:
  max_epochs: 3
  devices: 1
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  enable_model_summary: false
data:
  updates: 1500
