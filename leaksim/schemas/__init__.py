"""JSON Schemas for scenarios and reports, as data files."""
