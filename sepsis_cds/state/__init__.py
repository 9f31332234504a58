"""The one owner of a patient's state.

Everything else produces events. `advance` is the pure function that applies one, and the `Runner`
commits many patients' new states together with their audit records and the work that they are owed.
"""
