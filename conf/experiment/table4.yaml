# @package _global_
# Middleton and Damper's Table 4: the effectiveness loss, on every pixel that passes the gradient gate.
defaults:
  - override /model: paper
  - override /loss: paper
  - override /optimizer: adamw
  - _self_

data:
  augment: false
inputs:
  pixel_mm: null
  centred: false
  gate: 0.08
sampling:
  every_nth_slice: 3
  min_edge_points: 400
trainer:
  max_epochs: 20
  validate_every: 20
snake:
  min_edge_points: 400
  sided: false
  coupling_mm: 0.0
  start: circles
  sigma_mm: 2.5
  right: { balloon_mm: 0.3, edge_mm: 4.0 }
  left: { balloon_mm: 0.3, edge_mm: 4.0 }
  motion: { tension: 0.03, rigidity: 0.7, steps: 400, tolerance_mm: 0.4, spacing_mm: null }
