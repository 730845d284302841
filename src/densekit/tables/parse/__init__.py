"""Text cells as numbers, dates and categories."""
