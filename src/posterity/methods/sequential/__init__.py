"""The parts of the sequential neural methods: `snpe`, `snpe-b`, `snle` and `auto`."""
