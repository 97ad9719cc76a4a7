"""`spcmon chart`: from a recorded run to limits, signals and capability."""
