"""Builds firmware for a board, and captures traces from it."""
