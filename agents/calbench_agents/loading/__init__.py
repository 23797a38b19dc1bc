"""From a SPEC to policies: parsing it, importing the code, and noticing when that code changes."""
