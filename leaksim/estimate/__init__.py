"""Estimating: what each share gives away at some noise, and how many traces an attack then needs."""
