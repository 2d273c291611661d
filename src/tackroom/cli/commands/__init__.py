"""The commands, one module for each group. `cli/app.py` lists them."""
