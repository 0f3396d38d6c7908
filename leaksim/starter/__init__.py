"""Ways to a first result: a starting scenario, a dry run, and a snippet that needs no project."""
