# The study's reactive behaviour cloning: the best of 2,000 updates, validated every 100.
method: iql
trainer:
  max_epochs: 20
  gradient_clip_val: 10.0
data:
  updates: 100
model:
  clone_only: true
