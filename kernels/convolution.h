// A convolution over images x [B, H, W, C], with an optional activation.
//
// Its params are weight [kernel * kernel * C, F] and bias [F], and its outputs y [B, H', W', F].
// Both functions throw std::invalid_argument, before any write, if an array does not fit.
#pragma once

#include <vector>

#include "arrays.h"

namespace trimtab {

struct Convolution {
  Index kernel, stride, padding;
  Activation activation;
  bool bfloat16;
};

// From x and the params to y.
void convolve(const Convolution&, const std::vector<Array>& arguments,
              const std::vector<Array>& results);

// From x, the params, y and the gradient for y, to the gradients for x and for the params, as far
// as they are wanted.
void convolve_backward(const Convolution&, bool for_x, bool for_params,
                       const std::vector<Array>& arguments, const std::vector<Array>& results);

}  // namespace trimtab
