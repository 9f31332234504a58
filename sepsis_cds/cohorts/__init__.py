"""Loads a hospital's own stays with their labels, from files or from the service's database."""
