"""Lightning callbacks for checkpoints, logging, metrics, image panels and throughput."""
