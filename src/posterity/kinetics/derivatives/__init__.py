"""Derivatives of a solve by its inputs: forward sensitivities, and the discrete adjoint.

Both repeat the recorded steps of an ordinary solve, and differentiate those with their sizes held.
So they are the exact derivatives of one numerical solution, and agree with each other to rounding.

Derivatives are kept in shadow memory, which has the layout of the values that they belong to.
"""
