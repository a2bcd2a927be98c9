"""The core-set loop, the block solve and the TPMSVM plane, which the estimators and the service share."""
