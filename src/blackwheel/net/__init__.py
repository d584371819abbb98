"""Downloads, package indexes, conda-forge, uv and git."""
