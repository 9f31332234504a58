"""Examining and keeping the audit trail: verify, replay, timeline, export, report, retention."""
