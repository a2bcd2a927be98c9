"""The ensemble's learners, one to a file."""
