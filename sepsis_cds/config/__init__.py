"""A site's settings, and the secrets and tables that they name."""
