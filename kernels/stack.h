// A stack of dense layers, each with an optional layer norm and an optional activation.
//
// Its input x [B, I] comes in parts that stand side by side, such as a state and an action.
// A layer's params are weight [I, O] and bias [O] and then, with layer norm, its scale and bias
// [O]. Its values are, with layer norm, the standardised sums [B, O] and each row's inverse
// standard deviation [B], and then its outputs [B, O].
//
// A call may list the arrays of several networks, one network after another. Threads that take a
// whole network each share no data, which is the fastest way to use them.
//
// Both functions throw std::invalid_argument, before any write, if an array does not fit.
#pragma once

#include <vector>

#include "arrays.h"

namespace trimtab {

struct Layer {
  bool layer_norm;
  Activation activation;
};

struct Stack {
  std::vector<Layer> layers;
  std::size_t parts;
  float epsilon;  // Of layer norm.
  bool bfloat16;
};

// From the parts of x and all params, to all values or only the last outputs.
void forward(const Stack&, bool all_values, const std::vector<Array>& arguments,
             const std::vector<Array>& results);

// From the parts of x, all params, all values and the gradient for the last outputs, to the
// gradients for the parts and for all params, as far as they are wanted.
void backward(const Stack&, const std::vector<bool>& for_parts, bool for_params,
              const std::vector<Array>& arguments, const std::vector<Array>& results);

}  // namespace trimtab
