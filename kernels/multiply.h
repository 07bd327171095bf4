// A whole matrix product: chooses how to do it from its operands, and shares it between threads.
#pragma once

#include "arithmetic.h"

namespace trimtab {

// Tests and benchmarks force a path. Results are the same on both.
enum class Skipping { kByDensity, kNever, kAlways };
void set_skipping(Skipping);

// Rows are shared between threads in multiples of this.
constexpr Index kRowUnit = 2;

void multiply(const Product&);

// The same, for a product without a finish, which may skip the zeros of either operand.
void multiply_either_way(const Product&);

}  // namespace trimtab
