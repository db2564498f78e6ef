"""LLM backends: transformers, vLLM, and OpenAI-compatible servers."""
