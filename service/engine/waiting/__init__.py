"""The events that wait for a label: the join that finds them, and the store that holds them."""
