# Muon for 3x3 and 3x3x3 convolutions and the hidden layer of the snake's MLP, and AdamW for every other weight.
_target_: lungseg.training.optimiser.Muon
