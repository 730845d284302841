"""From Python functions that emit LLVM IR to machine code that can be called."""
