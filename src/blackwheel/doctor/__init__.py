"""Checks of the machine that will run the wheels."""
