"""Running one training stage: the Trainer, processes, loggers and the run directory."""
