"""Real small models for tests."""
