"""What runs in a system's own processes. It is started by its path, and imports only the standard library."""
