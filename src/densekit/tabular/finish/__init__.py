"""From an ensemble to the model that the user gets: one network, and intervals or a threshold."""
