# @package _global_
# The slice network of `auto`, for the chest model `init`, from cuts through the synthetic volumes of `chest`.
defaults:
  - override /method: auto
  - override /loss: dice
  - override /data: synthetic
  - _self_

half: true
data:
  label_set: chest
  validation_share: 0.0
module:
  _target_: lungseg.training.chest.cuts.CutModule
datamodule:
  _target_: lungseg.training.chest.cuts.CutData
  volumes: 16
  shape: [80, 80, 96]
  showings: 80
  painted_at_once: 2
trainer:
  max_epochs: 22
  steps_per_epoch: 280
  learning_rate: 0.004
  weight_decay: 0.05
  validate_every: 100
  gradient_clip_val: 1.0
