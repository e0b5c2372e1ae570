"""Learning the staged reward, and the criteria of success."""
