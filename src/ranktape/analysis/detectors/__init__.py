"""One module for each family of findings. `analysis/kinds.py` registers them."""
