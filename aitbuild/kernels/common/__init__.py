"""What kernel kinds are made of, and what several of them share."""
