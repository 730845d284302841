"""The search for the best blend of members, on a table in memory."""
