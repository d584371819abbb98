"""This machine: its files, processes, memory and terminal."""
