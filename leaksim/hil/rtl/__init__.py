"""Runs a scenario on a core's RTL, and counts the bits that toggle."""
