"""Recipes: the format, their patches and their locks."""
