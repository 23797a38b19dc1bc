"""Imitation learning (DAgger): collect a teacher's turns, and fit the network to them."""
