"""The SMART on FHIR app: ward list, patient page, operations and audit."""
