"""Talks to the EHR: authentication, searches, census, reading Observations and write-back."""
