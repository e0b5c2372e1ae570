"""One module per format. Each gives ``Steps``, or ``Episode`` where the format holds finished trajectories."""
