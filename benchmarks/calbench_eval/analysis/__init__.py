"""Goes through finished runs from their traces alone, for the report and for pandas."""
