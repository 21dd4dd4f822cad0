"""What a run keeps on disk: `run_folder`, `checkpoints` and `progress`."""
