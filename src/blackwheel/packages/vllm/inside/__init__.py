"""Programs that run in the environment that has vLLM. They import nothing else of Blackwheel."""
