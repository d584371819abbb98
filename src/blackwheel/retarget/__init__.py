"""Compiles a wheel's PTX ahead of time."""
