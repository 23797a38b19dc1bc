"""What `rules-v2` adds to `rules-v1`: the ways in which chat models write."""
