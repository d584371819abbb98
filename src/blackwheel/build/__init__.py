"""From a recipe to a published set, a module per stage."""
