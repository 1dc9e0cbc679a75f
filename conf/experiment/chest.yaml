# @package _global_
# The 3D network of `auto`, from CT and MR synthesised from CTs with `chest` labels.
defaults:
  - override /method: auto
  - override /data: synthetic
  - _self_

half: true
data:
  label_set: chest
  validation_share: 0.0
module:
  _target_: lungseg.training.chest.module.ChestModule
datamodule:
  _target_: lungseg.training.chest.data.ChestData
trainer:
  max_epochs: 40
  steps_per_epoch: 500
  learning_rate: 0.004
  weight_decay: 0.05
  validate_every: 100
  gradient_clip_val: 0.2
