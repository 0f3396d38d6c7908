"""An instruction-level power-leakage simulator for masked cryptographic firmware."""
