"""The check of a converted model against its float form, and the search for layers that need more bits."""
