# Every setting and its default is a field of lungseg.training.config.TrainConfig, which also holds the
# `experiment` and `model` groups. `lungseg train --help` prints them.
defaults:
  - train_schema
  - experiment: null
  - model: mlp
  - common
  - _self_

hydra:
  job:
    name: train
