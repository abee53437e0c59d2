"""The models that `flexcode`, `jana` and `pfn` train."""
