"""The HL7 v2 feed. A message is committed and acknowledged first, and used a moment later."""
