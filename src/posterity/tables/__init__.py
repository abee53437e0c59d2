"""Users' tables and arrays: `cells.py` is the one reader, and `writing.py` the one writer."""
