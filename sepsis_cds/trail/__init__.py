"""The audit trail: typed events, sealed into a keyed hash chain."""
