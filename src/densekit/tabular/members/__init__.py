"""The kinds of model in the ensemble, and the training of one."""
