# Every setting and its default is a field of lungseg.cli.infer.InferConfig, or of the method's settings.
# `lungseg infer --help method=em` prints them.
defaults:
  - infer_schema
  - method: auto
  - common
  - _self_

hydra:
  job:
    name: infer
