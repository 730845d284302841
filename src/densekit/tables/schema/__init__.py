"""What each column means: inferred in training, and applied to new rows."""
