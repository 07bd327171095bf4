#include "pass.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "multiply.h"
#include "processor.h"

namespace trimtab {
namespace {

// Of a pass over a matrix, for each number, in multiply-adds.
constexpr Index kPassWork = 8;
// The rows that show which units are usually active, and the least gain in zeros that repays it.
constexpr Index kSampledRows = 32;
constexpr float kLeastGain = 0.04f;

template <typename Body>
void over_rows(Index rows, Index width, const Body& body) {
  over_ranges(rows, kRowUnit, kPassWork * rows * width, body);
}

Matrix some_rows(const Matrix& m, Range r) {
  return {m.data + r.start * m.stride, r.size, m.columns, m.stride};
}

void multiply_column(const Matrix& a, const float* b, float bias, float* sums) {
  over_rows(a.rows, a.columns, [&](Range r) {
    arithmetic().multiply_column(some_rows(a, r), b, bias, sums + r.start);
  });
}

void sum_rows(const Matrix& m, const float* factors, float* sums) {
  if (!sums) return;
  over_ranges(m.columns, 16, kPassWork * m.rows * m.columns, [&](Range r) {
    arithmetic().sum_rows({m.data + r.start, m.rows, r.size, m.stride},
                          factors ? factors + r.start : nullptr, sums + r.start);
  });
}

}  // namespace

// The gradient for a layer's sums, as matrix + usual.
struct Pass::Delta {
  Matrix matrix;
  Outer usual = {};
  float* spare = nullptr;  // With `usual`, room for a number for each of the layer's inputs.
};

void Pass::forward(Index lane) const {
  float *spare, *next;
  std::tie(spare, next) = two_spare_matrices();
  Matrix x = joined(lane);
  for (const Bound& layer : layers) {
    const float *weight = layer.params.weight[lane], *bias = layer.params.bias[lane];
    float* y = layer.y.data ? layer.y[lane] : spare;
    float* sums = layer.standardized.data ? layer.standardized[lane] : y;
    const Activation activation = layer.layer_norm ? Activation::kNone : layer.activation;
    if (layer.width == 1 && activation == Activation::kNone && !bfloat16) {
      multiply_column(x, weight, *bias, sums);
    } else {
      const Matrix w = {weight, layer.inputs, layer.width, layer.width};
      multiply({x, w, {sums, rows, w.columns, w.columns}, {activation, bias}, bfloat16});
    }
    if (layer.layer_norm) {
      over_rows(rows, layer.width, [&](Range r) {
        const Index at = r.start * layer.width;
        float* inverses = layer.inverse_deviations[lane];
        arithmetic().normalize(layer.norm(lane, r, epsilon), sums + at,
                               inverses ? inverses + r.start : nullptr, y + at);
      });
    }
    x = {y, rows, layer.width, layer.width};
    std::swap(spare, next);
  }
}

void Pass::backward(Index lane) const {
  float *current, *next;
  std::tie(current, next) = two_spare_matrices();
  const Bound& top = layers.back();
  over_rows(rows, top.width, [&](Range r) {
    const Index at = r.start * top.width, size = r.size * top.width;
    arithmetic().finish({for_y[lane] + at, 1, size, size},
                        {top.activation, nullptr, top.y[lane] + at}, {current + at, 1, size, size});
  });
  Delta delta = {{current, rows, top.width, top.width}};
  for (std::size_t i = layers.size() - 1; i > 0; --i, std::swap(current, next)) {
    const Bound &layer = layers[i], &below = layers[i - 1];
    through_norm(lane, layer, current);
    to_params(lane, layer, {below.y[lane], rows, below.width, below.width}, delta);
    const bool plain_relu = below.activation == Activation::kRelu && !below.layer_norm;
    if (&layer == &top && top.width == 1 && plain_relu && !bfloat16) {
      delta = below_column(lane, current, next);
    } else {
      const Finish slope = {below.activation, nullptr, below.y[lane]};
      to_inputs(lane, layer, delta, {0, below.width}, slope, next);
      delta = {{next, rows, below.width, below.width}};
    }
  }
  const Bound& first = layers[0];
  through_norm(lane, first, current);
  if (first.gradients.weight.data) to_params(lane, first, joined(lane), delta);
  for (const Part& part : parts) {
    to_inputs(lane, first, delta, {part.start, part.width}, {}, part.gradient[lane]);
  }
}

// Below a single output, such as a critic's, the gradient is column[i] weight[j] wherever the ReLU
// is active. Many trained units nearly always are. Their columns are taken as active throughout,
// which is an outer product and cheap, and the matrix then holds only the exceptions.
Pass::Delta Pass::below_column(Index lane, const float* column, float* to) const {
  const Bound& below = layers[layers.size() - 2];
  const Matrix y = {below.y[lane], rows, below.width, below.width};
  const float* weight = layers.back().params.weight[lane];
  float* kept = borrow<float>(Use::kOuter, rows + below.width + below.inputs);
  float* usual = std::copy_n(column, rows, kept);
  const Matrix sample = some_rows(y, {0, std::min(rows, kSampledRows)});
  const bool pays = arithmetic().find_usual(sample, weight, usual) > kLeastGain;
  if (!pays) std::fill_n(usual, below.width, 0.0f);
  over_rows(rows, y.columns, [&](Range r) {
    arithmetic().unusual_slopes(some_rows(y, r), {kept + r.start, weight}, usual,
                                to + r.start * y.stride);
  });
  return {{to, rows, y.columns, y.stride}, pays ? Outer{kept, usual} : Outer{}, usual + y.columns};
}

void Pass::through_norm(Index lane, const Bound& layer, float* delta) const {
  if (!layer.layer_norm) return;
  const Matrix d = {delta, rows, layer.width, layer.width};
  sum_rows(d, layer.standardized[lane], layer.gradients.norm_scale[lane]);
  sum_rows(d, nullptr, layer.gradients.norm_bias[lane]);
  over_rows(rows, layer.width, [&](Range r) {
    const Index at = r.start * layer.width;
    arithmetic().normalize_backward(layer.norm(lane, r, epsilon), layer.standardized[lane] + at,
                                    layer.inverse_deviations[lane] + r.start, delta + at);
  });
}

void Pass::to_params(Index lane, const Bound& layer, const Matrix& x, const Delta& delta) const {
  float *for_weight = layer.gradients.weight[lane], *for_bias = layer.gradients.bias[lane];
  if (!for_weight) return;
  sum_rows(delta.matrix, nullptr, for_bias);
  Outer start;
  if (const Outer& usual = delta.usual; usual.rows) {
    const float total = std::accumulate(usual.rows, usual.rows + rows, 0.0f);
    for (Index j = 0; j < layer.width; ++j) for_bias[j] += total * usual.columns[j];
    multiply({{usual.rows, 1, rows, rows}, x, {delta.spare, 1, x.columns, x.columns}});
    start = {delta.spare, usual.columns};
  }
  const Matrix transposed = {x.data, x.columns, rows, x.stride, true};
  const Output to = {for_weight, layer.inputs, layer.width, layer.width};
  multiply_either_way({transposed, delta.matrix, to, {}, bfloat16, start});
  if (delta.usual.rows) arithmetic().clear_residues(x, delta.usual, delta.spare, to);
}

void Pass::to_inputs(Index lane, const Bound& layer, const Delta& delta, Range inputs,
                     const Finish& slope, float* to) const {
  if (!to) return;
  const Matrix w = some_rows({layer.params.weight[lane], 0, layer.width, layer.width}, inputs);
  if (delta.usual.rows) multiply_column(w, delta.usual.columns, 0, delta.spare);
  const Matrix transposed = {w.data, w.columns, w.rows, w.stride, true};
  const Outer start = {delta.usual.rows, delta.spare};
  multiply({delta.matrix, transposed, {to, rows, w.rows, w.rows}, slope, bfloat16, start});
}

std::pair<float*, float*> Pass::two_spare_matrices() const {
  Index room = 0;
  for (const Bound& layer : layers) room = std::max(room, (rows * layer.width + 15) / 16 * 16);
  float* first = borrow<float>(Use::kLayers, 2 * room);
  return {first, first + room};
}

Matrix Pass::joined(Index lane) const {
  const Index width = layers[0].inputs;
  if (parts.size() == 1) return {parts[0].x[lane], rows, width, width};
  float* x = borrow<float>(Use::kJoined, rows * width);
  over_rows(rows, width, [&](Range r) {
    for (const Part& part : parts) {
      arithmetic().finish(some_rows({part.x[lane], rows, part.width, part.width}, r), {},
                          {x + r.start * width + part.start, r.size, part.width, width});
    }
  });
  return {x, rows, width, width};
}

}  // namespace trimtab
