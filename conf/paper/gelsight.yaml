# The study's force CNN. Its seeds are 17, 29 and 43.
seed_everything: 17
trainer:
  max_epochs: 30
  gradient_clip_val: 5.0
model:
  network: paper
  lr: 1.0e-3
  weight_decay: 1.0e-4
data:
  batch_size: 256
  min_batches: 1
