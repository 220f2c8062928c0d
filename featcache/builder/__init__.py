"""Plan, work, assign splits, commit."""
