# @package _global_
# A slice network and a band MLP, from 2D synthesis. experiment=chest, wall and slices make the shipped model.
defaults:
  - override /method: auto
  - override /loss: dice
  - override /data: recipe
  - _self_

half: true
trainer:
  max_epochs: 28
  steps_per_epoch: 250
  learning_rate: 0.004
  weight_decay: 0.05
  validate_every: 28
