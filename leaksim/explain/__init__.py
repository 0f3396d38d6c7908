"""Explanation: turns leaking probes into findings that say what met, and where."""
