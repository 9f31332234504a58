"""The second outcome: death in hospital, from the first 48 hours of intensive care."""
