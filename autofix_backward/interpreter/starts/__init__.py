"""Where runs begin, and which paths they take."""
