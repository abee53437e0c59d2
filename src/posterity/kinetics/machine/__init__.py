"""Machine code that follows one trajectory in each SIMD lane, traced from Python into LLVM."""
