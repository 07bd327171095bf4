#include "stack.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "multiply.h"
#include "processor.h"

namespace trimtab {
namespace {

// Of a pass over a matrix, for each number, in multiply-adds.
constexpr Index kPassWork = 8;

struct Params {
  Lanes weight, bias, norm_scale, norm_bias;
};

struct Bound : Layer {
  Index inputs, width;
  Params params, gradients;
  Lanes standardized, inverse_deviations, y;
};

Params take_params(Arrays& arrays, const Bound& layer) {
  Params params;
  params.weight = arrays.take("a weight", {layer.inputs, layer.width});
  params.bias = arrays.take("a bias", {layer.width});
  if (layer.layer_norm) {
    params.norm_scale = arrays.take("a layer norm's scale", {layer.width});
    params.norm_bias = arrays.take("a layer norm's bias", {layer.width});
  }
  return params;
}

struct Part {
  Index start, width;
  Lanes x, gradient;
};

// A stack with its arrays.
class Pass {
 public:
  // Takes the parts of x and the params.
  Pass(const Stack& stack, Arrays& arguments) : stack_(stack) {
    require(stack.parts > 0 && !stack.layers.empty(), "a stack needs an input and a layer");
    rows = arguments.peek("x")[0];
    layers.reserve(stack.layers.size());
    Index inputs = 0;
    while (parts.size() < stack.parts) {
      const Shape shape = arguments.peek("x");
      require(shape.size() == 2 && shape[1] > 0, "x must be a matrix with a column");
      parts.push_back({inputs, shape[1], arguments.take("x", {rows, shape[1]}), {}});
      inputs += shape[1];
    }
    for (const Layer& layer : stack.layers) {
      require(layer.activation <= Activation::kTanh, "an activation is unknown");
      const Shape weight = arguments.peek("a weight");
      require(weight.size() == 2 && size_of(weight) > 0, "a weight must be a matrix, not empty");
      layers.push_back({layer, inputs, weight[1], {}, {}, {}, {}, {}});
      layers.back().params = take_params(arguments, layers.back());
      work += rows * inputs * weight[1];
      inputs = weight[1];
      room_ = std::max(room_, (rows * inputs + 15) / 16 * 16);
    }
  }

  void take_values(Arrays& values) {
    for (Bound& layer : layers) {
      if (layer.layer_norm) {
        layer.standardized = values.take("a layer norm's values", {rows, layer.width});
        layer.inverse_deviations = values.take("a layer norm's deviations", {rows});
      }
      layer.y = values.take("a layer's outputs", {rows, layer.width});
    }
  }

  // Values that have no array go to memory that the last call left in the cache.
  void forward(Index lane) const {
    float *spare, *next;
    std::tie(spare, next) = two_spare_matrices();
    Matrix x = joined(lane);
    for (const Bound& layer : layers) {
      const float *weight = layer.params.weight[lane], *bias = layer.params.bias[lane];
      float* y = layer.y.data ? layer.y[lane] : spare;
      float* sums = layer.standardized.data ? layer.standardized[lane] : y;
      const Activation activation = layer.layer_norm ? Activation::kNone : layer.activation;
      if (layer.width == 1 && activation == Activation::kNone && !stack_.bfloat16) {
        over_rows(layer.inputs, [&](Range r) {
          const Matrix some = {x.data + r.start * x.stride, r.size, x.columns, x.stride};
          arithmetic().multiply_column(some, weight, *bias, sums + r.start);
        });
      } else {
        const Matrix w = {weight, layer.inputs, layer.width, layer.width};
        multiply({x, w, {sums, rows, w.columns, w.columns}, {activation, bias}, stack_.bfloat16});
      }
      if (layer.layer_norm) {
        over_rows(layer.width, [&](Range r) {
          const Index at = r.start * layer.width;
          float* inverses = layer.inverse_deviations[lane];
          arithmetic().normalize(norm(layer, lane, r), sums + at,
                                 inverses ? inverses + r.start : nullptr, y + at);
        });
      }
      x = {y, rows, layer.width, layer.width};
      std::swap(spare, next);
    }
  }

  // Computes the gradients that have arrays.
  void backward(Index lane) const {
    // The gradient before one layer's activation, and room for the next.
    float *delta, *next;
    std::tie(delta, next) = two_spare_matrices();
    const Bound& top = layers.back();
    over_rows(top.width, [&](Range r) {
      const Index at = r.start * top.width, size = r.size * top.width;
      arithmetic().finish({for_y[lane] + at, 1, size, size},
                          {top.activation, nullptr, top.y[lane] + at}, {delta + at, 1, size, size});
    });
    for (std::size_t i = layers.size(); i-- > 0; std::swap(delta, next)) {
      const Bound& layer = layers[i];
      const Matrix d = {delta, rows, layer.width, layer.width};
      if (layer.layer_norm) {
        sum_rows(d, layer.standardized[lane], layer.gradients.norm_scale[lane]);
        sum_rows(d, nullptr, layer.gradients.norm_bias[lane]);
        over_rows(layer.width, [&](Range r) {
          const Index at = r.start * layer.width;
          arithmetic().normalize_backward(norm(layer, lane, r), layer.standardized[lane] + at,
                                          layer.inverse_deviations[lane] + r.start, delta + at);
        });
      }
      if (float* for_weight = layer.gradients.weight[lane]) {
        sum_rows(d, nullptr, layer.gradients.bias[lane]);
        const float* x = i > 0 ? layers[i - 1].y[lane] : joined(lane).data;
        const Output to = {for_weight, layer.inputs, layer.width, layer.width};
        multiply_either_way({{x, to.rows, rows, to.rows, true}, d, to, {}, stack_.bfloat16});
      }
      const auto for_inputs = [&](Index start, Index width, const Finish& slope, float* to) {
        const float* weight = layer.params.weight[lane] + start * layer.width;
        const Matrix w = {weight, layer.width, width, layer.width, true};
        if (to) multiply({d, w, {to, rows, width, width}, slope, stack_.bfloat16});
      };
      if (i > 0) {
        const Bound& below = layers[i - 1];
        for_inputs(0, layer.inputs, {below.activation, nullptr, below.y[lane]}, next);
      } else {
        for (const Part& part : parts) for_inputs(part.start, part.width, {}, part.gradient[lane]);
      }
    }
  }

  Index rows = 0, work = 0;
  Lanes for_y;
  std::vector<Part> parts;
  std::vector<Bound> layers;

 private:
  std::pair<float*, float*> two_spare_matrices() const {
    float* first = borrow<float>(Use::kLayers, 2 * room_);
    return {first, first + room_};
  }

  Matrix joined(Index lane) const {
    const Index width = layers[0].inputs;
    if (parts.size() == 1) return {parts[0].x[lane], rows, width, width};
    float* x = borrow<float>(Use::kJoined, rows * width);
    over_rows(width, [&](Range r) {
      for (const Part& part : parts) {
        arithmetic().finish({part.x[lane] + r.start * part.width, r.size, part.width, part.width},
                            {}, {x + r.start * width + part.start, r.size, part.width, width});
      }
    });
    return {x, rows, width, width};
  }

  template <typename Body>
  void over_rows(Index width, const Body& body) const {
    over_ranges(rows, kRowUnit, kPassWork * rows * width, body);
  }

  Norm norm(const Bound& layer, Index lane, Range range) const {
    return {range.size,
            layer.width,
            layer.params.norm_scale[lane],
            layer.params.norm_bias[lane],
            stack_.epsilon,
            layer.activation};
  }

  static void sum_rows(const Matrix& m, const float* factors, float* sums) {
    if (!sums) return;
    over_ranges(m.columns, 16, kPassWork * m.rows * m.columns, [&](Range r) {
      arithmetic().sum_rows({m.data + r.start, m.rows, r.size, m.stride},
                            factors ? factors + r.start : nullptr, sums + r.start);
    });
  }

  const Stack& stack_;
  Index room_ = 0;  // For the outputs of any layer.
};

void run(const std::vector<Pass>& passes, const Shape& lanes, void (Pass::*step)(Index) const) {
  const Index networks = Index(passes.size());
  over_lanes(size_of(lanes) * networks, passes[0].work, [&](Index i) {
    const Pass& pass = passes[std::size_t(i % networks)];
    if (pass.rows > 0) (pass.*step)(i / networks);
  });
}

}  // namespace

void forward(const Stack& stack, bool all_values, const std::vector<Array>& arguments,
             const std::vector<Array>& results) {
  const Shape lanes = lanes_of(arguments, 2);
  Arrays given(arguments, lanes), wanted(results, lanes);
  std::vector<Pass> passes;
  while (!given.empty()) {
    Pass& pass = passes.emplace_back(stack, given);
    if (all_values) {
      pass.take_values(wanted);
    } else {
      pass.layers.back().y = wanted.take("the outputs", {pass.rows, pass.layers.back().width});
    }
  }
  wanted.finish();
  run(passes, lanes, &Pass::forward);
}

void backward(const Stack& stack, const std::vector<bool>& for_parts, bool for_params,
              const std::vector<Array>& arguments, const std::vector<Array>& results) {
  require(for_parts.size() == stack.parts, "each part of x must be wanted or not");
  const Shape lanes = lanes_of(arguments, 2);
  Arrays given(arguments, lanes), wanted(results, lanes);
  std::vector<Pass> passes;
  while (!given.empty()) {
    Pass& pass = passes.emplace_back(stack, given);
    require(pass.rows > 0, "a gradient needs a row");
    pass.take_values(given);
    pass.for_y = given.take("the gradient", {pass.rows, pass.layers.back().width});
    for (std::size_t i = 0; i < stack.parts; ++i) {
      Part& part = pass.parts[i];
      if (for_parts[i]) part.gradient = wanted.take("the gradient for x", {pass.rows, part.width});
    }
    if (for_params) {
      for (Bound& layer : pass.layers) layer.gradients = take_params(wanted, layer);
    }
  }
  wanted.finish();
  run(passes, lanes, &Pass::backward);
}

}  // namespace trimtab
