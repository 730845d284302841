"""Training on the processor: networks' steps, shuffles and trees."""
