"""Storing readings as versions, and judging whether the HL7 v2 feed brings them all."""
