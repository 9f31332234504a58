"""Watching the ward: census, polls, hourly scores, pages and write-backs."""
