"""Aligns a capture to the instructions, and judges the findings by it."""
