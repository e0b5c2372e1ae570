"""One module per format. Each gives ``RawRecord``, or ``Episode`` where the format holds finished trajectories."""
