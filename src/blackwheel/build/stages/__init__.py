"""The stages of a build. Each is a frozen value of its inputs, with a key made of just those."""
