#include "stack.h"

#include "pass.h"

namespace trimtab {
namespace {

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

// The parts of x, and the params.
Pass take_network(Arrays& arrays, const Stack& stack) {
  require(stack.parts > 0 && !stack.layers.empty(), "a stack needs an input and a layer");
  Pass pass = {stack.epsilon, stack.bfloat16, arrays.peek("x")[0], {}, {}, {}};
  pass.layers.reserve(stack.layers.size());
  Index inputs = 0;
  while (pass.parts.size() < stack.parts) {
    const Shape shape = arrays.peek("x");
    require(shape.size() == 2 && shape[1] > 0, "x must be a matrix with a column");
    pass.parts.push_back({inputs, shape[1], arrays.take("x", {pass.rows, shape[1]}), {}});
    inputs += shape[1];
  }
  for (const Layer& layer : stack.layers) {
    require(layer.activation <= Activation::kTanh, "an activation is unknown");
    const Shape weight = arrays.peek("a weight");
    require(weight.size() == 2 && size_of(weight) > 0, "a weight must be a matrix, not empty");
    pass.layers.push_back({layer, inputs, weight[1], {}, {}, {}, {}, {}});
    pass.layers.back().params = take_params(arrays, pass.layers.back());
    inputs = weight[1];
  }
  return pass;
}

void take_values(Arrays& arrays, Pass& pass) {
  for (Bound& layer : pass.layers) {
    if (layer.layer_norm) {
      layer.standardized = arrays.take("a layer norm's values", {pass.rows, layer.width});
      layer.inverse_deviations = arrays.take("a layer norm's deviations", {pass.rows});
    }
    layer.y = arrays.take("a layer's outputs", {pass.rows, layer.width});
  }
}

void run(const std::vector<Pass>& passes, const Shape& lanes, void (Pass::*step)(Index) const) {
  const Index networks = Index(passes.size());
  Index work = 0;
  for (const Bound& layer : passes[0].layers) work += passes[0].rows * layer.inputs * layer.width;
  over_lanes(size_of(lanes) * networks, work, [&](Index i) {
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
    Pass& pass = passes.emplace_back(take_network(given, stack));
    if (all_values) {
      take_values(wanted, pass);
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
    Pass& pass = passes.emplace_back(take_network(given, stack));
    require(pass.rows > 0, "a gradient needs a row");
    take_values(given, pass);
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
