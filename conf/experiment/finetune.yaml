# @package _global_
# Adapts the shipped `auto` to a few labelled scans.
defaults:
  - override /method: auto
  - override /loss: dice
  - _self_

init: shipped
trainer:
  max_epochs: 8
  steps_per_epoch: 25
  learning_rate: 0.004
  validate_every: 4
