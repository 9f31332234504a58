"""HL7 v2 messages, rewritten as what FHIR would have said."""
