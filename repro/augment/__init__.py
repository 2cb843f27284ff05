"""Training augmentation: the random draws, and what they do to pixels and boxes."""
