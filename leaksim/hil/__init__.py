"""Hardware in the loop: captures from a board, and what they say about the simulation."""
