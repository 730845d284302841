"""The inputs that all the members share."""
