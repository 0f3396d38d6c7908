"""The gate: many runs at once, and the baselines and waivers that decide which findings fail them."""
