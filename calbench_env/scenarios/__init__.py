"""Where scenarios come from: files, the generator and the built-in suites."""
