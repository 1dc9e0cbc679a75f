# @package _global_
# The window MLP of `auto`, added to the chest model `init`, from CTs with `chest` labels.
defaults:
  - override /method: auto
  - override /loss: dice
  - _self_

half: true
data:
  label_set: chest
  validation_share: 0.0
module:
  _target_: lungseg.training.chest.module.WallModule
datamodule:
  _target_: lungseg.training.chest.data.WallData
trainer:
  max_epochs: 4
  steps_per_epoch: 8000
  batch_size: 1024
  validate_every: 4
