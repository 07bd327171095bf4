// One network of a call: its layers bound to their arrays, and the two passes over them.
#pragma once

#include <utility>
#include <vector>

#include "stack.h"

namespace trimtab {

struct Params {
  Lanes weight, bias, norm_scale, norm_bias;
};

struct Bound : Layer {
  Index inputs, width;
  Params params, gradients;
  Lanes standardized, inverse_deviations, y;

  Norm norm(Index lane, Range rows, float epsilon) const {
    return {rows.size, width, params.norm_scale[lane], params.norm_bias[lane], epsilon, activation};
  }
};

struct Part {
  Index start, width;
  Lanes x, gradient;
};

struct Pass {
  float epsilon;
  bool bfloat16;
  Index rows;
  std::vector<Part> parts;
  std::vector<Bound> layers;
  Lanes for_y;

  // Values that have no array go to memory that the last call left in the cache.
  void forward(Index lane) const;

  // Computes the gradients that have arrays.
  void backward(Index lane) const;

 private:
  struct Delta;
  Delta below_column(Index lane, const float* column, float* to) const;
  void through_norm(Index lane, const Bound&, float* delta) const;
  void to_params(Index lane, const Bound&, const Matrix& x, const Delta&) const;
  void to_inputs(Index lane, const Bound&, const Delta&, Range, const Finish&, float* to) const;
  std::pair<float*, float*> two_spare_matrices() const;
  Matrix joined(Index lane) const;
};

}  // namespace trimtab
