"""This package fits and exports models. It is the only one that imports torch."""
