"""Writing what is learned about a patient, each change together with its audit record."""
