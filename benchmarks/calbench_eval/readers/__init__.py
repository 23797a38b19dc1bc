"""What turns a game's free text into statements: the offline rules, a model as judge, or nothing."""
