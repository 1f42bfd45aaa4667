"""packrnn beside its peers. See `compare.py`."""
