"""The C++ kernels as JAX functions. docs/kernels.md describes them."""
