"""The model that the service runs: an ensemble of members, and the blend of their outputs."""
