// What Python loads: handlers for XLA's foreign function interface, and a few plain functions.
#include <exception>
#include <string>

#include "multiply.h"
#include "processor.h"
#include "stack.h"
#include "steps.h"
#include "xla/ffi/api/ffi.h"

namespace trimtab {
namespace {

namespace ffi = xla::ffi;
using Codes = ffi::Span<const std::int32_t>;

Array to_array(const ffi::AnyBuffer& buffer) {
  require(buffer.element_type() == ffi::F32, "every array must be float32");
  const auto sides = buffer.dimensions();
  return {static_cast<float*>(buffer.untyped_data()), Shape(sides.begin(), sides.end())};
}

template <typename Call>
ffi::Error run(ffi::RemainingArgs arguments, ffi::RemainingRets results, const Call& call) {
  try {
    std::vector<Array> given, wanted;
    given.reserve(arguments.size());
    wanted.reserve(results.size());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      given.push_back(to_array(arguments.get<ffi::AnyBuffer>(i).value()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      wanted.push_back(to_array(*results.get<ffi::AnyBuffer>(i).value()));
    }
    call(given, wanted);
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("Trimtab's kernels: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("Trimtab's kernels: ") + error.what());
  }
}

Stack to_stack(Codes norms, Codes activations, std::size_t parts, float epsilon, bool bfloat16) {
  require(norms.size() == activations.size(), "each layer needs a norm and an activation");
  Stack stack = {{}, parts, epsilon, bfloat16};
  for (std::size_t i = 0; i < norms.size(); ++i) {
    stack.layers.push_back({norms[i] != 0, static_cast<Activation>(activations[i])});
  }
  return stack;
}

ffi::Error call_forward(ffi::RemainingArgs arguments, ffi::RemainingRets results, Codes norms,
                        Codes activations, float epsilon, bool bfloat16, std::uint32_t parts,
                        bool all_values) {
  return run(arguments, results, [&](const auto& given, const auto& wanted) {
    forward(to_stack(norms, activations, parts, epsilon, bfloat16), all_values, given, wanted);
  });
}

ffi::Error call_backward(ffi::RemainingArgs arguments, ffi::RemainingRets results, Codes norms,
                         Codes activations, float epsilon, bool bfloat16, Codes for_parts,
                         bool for_params) {
  return run(arguments, results, [&](const auto& given, const auto& wanted) {
    backward(to_stack(norms, activations, for_parts.size(), epsilon, bfloat16),
             std::vector<bool>(for_parts.begin(), for_parts.end()), for_params, given, wanted);
  });
}

ffi::Error call_adam(ffi::RemainingArgs arguments, ffi::RemainingRets results, double decay1,
                     double decay2, double epsilon) {
  return run(arguments, results, [&](const auto& given, const auto& wanted) {
    adam(decay1, decay2, epsilon, given, wanted);
  });
}

ffi::Error call_average(ffi::RemainingArgs arguments, ffi::RemainingRets results) {
  return run(arguments, results, average);
}

auto bind_arrays() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets(); }

auto bind_stack() {
  return bind_arrays()
      .Attr<Codes>("norms")
      .Attr<Codes>("activations")
      .Attr<float>("epsilon")
      .Attr<bool>("bfloat16");
}

}  // namespace
}  // namespace trimtab

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    trimtab_forward, trimtab::call_forward,
    trimtab::bind_stack().Attr<std::uint32_t>("parts").Attr<bool>("all_values"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    trimtab_backward, trimtab::call_backward,
    trimtab::bind_stack().Attr<trimtab::Codes>("for_parts").Attr<bool>("for_params"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    trimtab_adam, trimtab::call_adam,
    trimtab::bind_arrays().Attr<double>("decay1").Attr<double>("decay2").Attr<double>("epsilon"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(trimtab_average, trimtab::call_average, trimtab::bind_arrays());

extern "C" {

// The name of the processor's index-th best instruction set, or null after the last.
const char* trimtab_instruction_set(unsigned index) {
  const auto& sets = trimtab::instruction_sets();
  return index < sets.size() ? sets[index]->name : nullptr;
}

bool trimtab_choose_instruction_set(const char* name) {
  return trimtab::choose_instruction_set(name);
}

void trimtab_set_threads(int threads) { trimtab::set_threads(threads); }

void trimtab_set_skipping(int rule) { trimtab::set_skipping(static_cast<trimtab::Skipping>(rule)); }
}

#pragma GCC visibility pop
