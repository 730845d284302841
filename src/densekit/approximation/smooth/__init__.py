"""Networks with smooth activations: on a mesh, by growth, or from few evaluations."""
