"""What there is to learn: the rows, the target and its loss, and the folds."""
