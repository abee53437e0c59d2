"""SBML into equations, and equations into machine code: ODEs, events and Gillespie."""
