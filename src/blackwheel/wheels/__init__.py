"""Reads and writes wheels and the libraries in them."""
