"""LLM-as-a-judge evaluation that ends in a decision you can trust."""
