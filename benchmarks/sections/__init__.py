"""The sections of the report. Each is a function that chooses sizes and repeats, and prints its tables."""
