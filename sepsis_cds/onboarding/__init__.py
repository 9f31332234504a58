"""Getting a site connected: its first settings, and a test of the wiring."""
