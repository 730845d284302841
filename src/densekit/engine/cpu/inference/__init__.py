"""Running fitted models on the processor: features, then networks."""
