"""The CDS Hooks protocol: discovery, trust, requests, cards, alert policy and feedback."""
