"""A wheel in, one frozen report out."""
