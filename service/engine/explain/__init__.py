"""Why an answer is what it is, and what answers depend on overall."""
