"""The command line, which is the only part of leaksim that prints."""
