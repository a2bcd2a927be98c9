"""What a model stores: snapshots, the journal, and the tables and buffers inside them."""
