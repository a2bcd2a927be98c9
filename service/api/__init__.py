"""Scoring over HTTP: the server in the replica's process, and the copies of the engines that answer for it."""
