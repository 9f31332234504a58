"""Converts HL7 v2 messages into the FHIR resources that would have said the same."""
