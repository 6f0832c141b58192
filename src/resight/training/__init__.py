"""From samples and a network to trained weights. It reports through events alone."""
