"""The processor back end: vector kernels emitted as LLVM IR, and the plans that call them."""
