"""SVC-CVM and TPMSVM as scikit-learn estimators, with their kernels."""
