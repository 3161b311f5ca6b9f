"""Reading, measuring and showing a converted model."""
