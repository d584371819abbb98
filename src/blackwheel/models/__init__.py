"""What a model asks of vLLM and FlashInfer."""
