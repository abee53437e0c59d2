"""Formulas: their graph, their functions, and the parser of their text."""
