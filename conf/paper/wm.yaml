# The study's visuotactile world model, with its constant margin.
trainer:
  max_epochs: 25
  gradient_clip_val: 20.0
model:
  network: paper
  lr: 3.0e-4
  weight_decay: 1.0e-4
  anneal: false
calibration:
  stride: 5
data:
  batch_size: 64
  min_batches: 1
  stride: 3
  focus: false
