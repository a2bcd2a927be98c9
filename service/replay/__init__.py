"""Plays a file as a topic would bring it: kinds settled, times in order, and labels late."""
