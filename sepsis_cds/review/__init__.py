"""How the service has done: each stay's outcome, the trend, and what a change would alter."""
