"""The service beside a simulated EHR, for trying it out and for tests."""
