"""Runs networks. `spec.operations` says what to compute; each device's package says how."""
