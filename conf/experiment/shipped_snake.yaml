# @package _global_
# lungseg/weights/snake.pt.
defaults:
  - override /optimizer: adamw
  - override /data: recipe
  - _self_

model:
  hidden: 64
  levels: 3
snake:
  confirm: true
trainer:
  max_epochs: 80
  steps_per_epoch: 80
  batch_size: 8192
  validate_every: 80
