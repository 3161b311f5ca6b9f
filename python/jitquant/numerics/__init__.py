"""The arithmetic of rounding, and the methods that lower its error."""
