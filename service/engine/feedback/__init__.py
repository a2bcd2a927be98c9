"""Late labels without bias: how long each class takes, when each lesson is due, and what that does to the odds."""
