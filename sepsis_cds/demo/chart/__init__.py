"""A mock chart: the part of an EHR that calls the hooks, shows cards and takes orders."""
