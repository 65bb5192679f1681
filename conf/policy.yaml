# The default learner. An epoch is a round: execute episodes, then update the model, the critics and the actor.
seed_everything: 0
trainer:
  devices: 1
  gradient_clip_val: 10.0
  num_sanity_val_steps: 0
  enable_model_summary: false
