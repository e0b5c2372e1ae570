"""What a run is told to do, in Python and in YAML."""
