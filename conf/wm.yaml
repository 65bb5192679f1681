# The default world model. `vtwm wm fit --print_config` shows every setting.
seed_everything: 0
trainer:
  max_epochs: 34
  devices: 1
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  enable_model_summary: false
model:
  estimate_targets: true
data:
  batch_size: 512
  min_batches: 20
