"""`calbench report`: one page that needs no network, with its plots and tables as files beside it."""
