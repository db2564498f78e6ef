"""The ways to run an LLM: transformers, vLLM, or an OpenAI-compatible server."""
