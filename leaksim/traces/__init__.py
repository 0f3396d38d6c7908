"""Synthetic traces, and the files that hold traces, simulated or measured.

    schedule -> steps -> synthesis -> export -> write        read -> replay, tvla

`layout` names the arrays of a file, and `formats` has one module for each kind of file.
"""
