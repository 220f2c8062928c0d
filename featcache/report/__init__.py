"""What `featcache inspect` shows."""
