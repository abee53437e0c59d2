"""A model and a table as people keep it, translated into PEtab's tables."""
