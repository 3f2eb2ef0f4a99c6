"""Answering requests from the store or through an executor, within one budget."""
