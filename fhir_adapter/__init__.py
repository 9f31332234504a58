"""The EHR: authentication, searches, census, reading Observations and write-back."""
