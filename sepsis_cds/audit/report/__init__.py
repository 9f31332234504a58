"""The committee's report. It holds counts only, and names no patient or clinician."""
