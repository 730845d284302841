"""ReLU networks of one input, which are polylines."""
