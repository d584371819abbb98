"""What Blackwheel knows of one package, a folder for each."""
