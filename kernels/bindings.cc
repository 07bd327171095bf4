// What Python loads: handlers for XLA's foreign function interface, and a few plain functions.
#include <cstring>
#include <exception>
#include <string>

#include "convolution.h"
#include "mailbox.h"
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

Bytes to_bytes(const ffi::AnyBuffer& buffer) {
  return {buffer.untyped_data(), buffer.size_bytes()};
}

template <typename Call>
ffi::Error guarded(const Call& call) {
  try {
    call();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("Trimtab's kernels: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("Trimtab's kernels: ") + error.what());
  }
}

template <typename Call>
ffi::Error run(ffi::RemainingArgs arguments, ffi::RemainingRets results, const Call& call) {
  return guarded([&] {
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
  });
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

Convolution to_convolution(Codes sizes, bool relu, bool bfloat16) {
  require(sizes.size() == 3, "a convolution needs a kernel, a stride and a padding");
  return {sizes[0], sizes[1], sizes[2], relu ? Activation::kRelu : Activation::kNone, bfloat16};
}

ffi::Error call_convolve(ffi::RemainingArgs arguments, ffi::RemainingRets results, Codes sizes,
                         bool relu, bool bfloat16) {
  return run(arguments, results, [&](const auto& given, const auto& wanted) {
    convolve(to_convolution(sizes, relu, bfloat16), given, wanted);
  });
}

ffi::Error call_convolve_backward(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                                  Codes sizes, bool relu, bool bfloat16, bool for_x,
                                  bool for_params) {
  return run(arguments, results, [&](const auto& given, const auto& wanted) {
    convolve_backward(to_convolution(sizes, relu, bfloat16), for_x, for_params, given, wanted);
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

// From the mailbox's address and a reply, to whether there is a message, and that message.
ffi::Error call_exchange(ffi::AnyBuffer address, ffi::RemainingArgs arguments,
                         ffi::ResultBufferR0<ffi::PRED> more, ffi::RemainingRets results) {
  return guarded([&] {
    Mailbox* mailbox;
    require(address.size_bytes() == sizeof(mailbox), "an address must have 64 bits");
    std::memcpy(&mailbox, address.untyped_data(), sizeof(mailbox));
    std::vector<Bytes> reply, message;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      reply.push_back(to_bytes(arguments.get<ffi::AnyBuffer>(i).value()));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      message.push_back(to_bytes(*results.get<ffi::AnyBuffer>(i).value()));
    }
    *more->typed_data() = mailbox->exchange(reply, message);
  });
}

auto bind_arrays() { return ffi::Ffi::Bind().RemainingArgs().RemainingRets(); }

auto bind_convolution() {
  return bind_arrays().Attr<Codes>("sizes").Attr<bool>("relu").Attr<bool>("bfloat16");
}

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
XLA_FFI_DEFINE_HANDLER_SYMBOL(trimtab_convolve, trimtab::call_convolve,
                              trimtab::bind_convolution());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    trimtab_convolve_backward, trimtab::call_convolve_backward,
    trimtab::bind_convolution().Attr<bool>("for_x").Attr<bool>("for_params"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    trimtab_adam, trimtab::call_adam,
    trimtab::bind_arrays().Attr<double>("decay1").Attr<double>("decay2").Attr<double>("epsilon"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(trimtab_average, trimtab::call_average, trimtab::bind_arrays());
XLA_FFI_DEFINE_HANDLER_SYMBOL(trimtab_exchange, trimtab::call_exchange,
                              xla::ffi::Ffi::Bind()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .RemainingArgs()
                                  .Ret<xla::ffi::BufferR0<xla::ffi::PRED>>()
                                  .RemainingRets());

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

trimtab::Mailbox* trimtab_new_mailbox() { return new trimtab::Mailbox; }

void trimtab_delete_mailbox(trimtab::Mailbox* mailbox) { delete mailbox; }

bool trimtab_post(trimtab::Mailbox* mailbox, void* message, std::size_t size) {
  return mailbox->post({message, size});
}

bool trimtab_collect(trimtab::Mailbox* mailbox, void* reply, std::size_t size) {
  return mailbox->collect({reply, size});
}

void trimtab_close(trimtab::Mailbox* mailbox) { mailbox->close(); }

void trimtab_set_skipping(int rule) { trimtab::set_skipping(static_cast<trimtab::Skipping>(rule)); }
}

#pragma GCC visibility pop
