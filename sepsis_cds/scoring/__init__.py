"""From stored readings to assessments."""
