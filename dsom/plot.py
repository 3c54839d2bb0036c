"""Draw a map."""
