"""Archs, drivers, fatbins and the loader's rules. No I/O beyond the bytes given."""
