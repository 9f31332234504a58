"""Connects a new site: writes its first settings, and checks that everything is wired up."""
