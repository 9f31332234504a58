"""Brings a cohort from the EHR into a folder, for `sepsis-cds fetch`."""
