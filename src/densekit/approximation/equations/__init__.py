"""`solve`: a network for a function that is known only by its differential equation."""
