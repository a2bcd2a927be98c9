"""Looks at a sample of the input for signs that it is misread."""
