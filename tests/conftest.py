"""Gives the whole run, workers and child processes included, one build cache that is not the user's."""

import os


def pytest_configure(config):
    os.environ["LEAKSIM_CACHE"] = str(config.rootpath / ".pytest_cache" / "leaksim")
