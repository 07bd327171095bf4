// Runs the kernels without XLA, for the sanitizers and for other processors under QEMU. Every
// array has an allocation of its exact size, so a stray access does not go unseen.
//
// It prints a digest of all float32 results, which is the same on every processor.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>
#include <thread>
#include <utility>

#include "convolution.h"
#include "mailbox.h"
#include "multiply.h"
#include "processor.h"
#include "stack.h"
#include "steps.h"

namespace {

using namespace trimtab;
using Numbers = std::vector<float>;

std::mt19937 generator(0);  // Its bits are standard, unlike the library's distributions.
std::uint32_t digest = 0;

void check(bool holds, const char* what) {
  if (holds) return;
  std::printf("FAILED with %s: %s\n", arithmetic().name, what);
  std::exit(1);
}

Index below(Index limit) { return Index(generator() % std::uint32_t(limit)); }

Index side() {
  constexpr Index kSides[] = {1, 2, 5, 7, 8, 15, 16, 17, 37, 64, 97, 130, 209, 270};
  return kSides[below(Index(std::size(kSides)))];
}

Numbers draw(Index size, Index percent = 100, float scale = 1) {
  Numbers numbers(static_cast<std::size_t>(size));
  for (float& x : numbers) x = below(100) < percent ? scale * float(below(2001) - 1000) / 999 : 0;
  return numbers;
}

// Arrays that own their numbers.
struct List {
  std::vector<Numbers> numbers;
  std::vector<Shape> shapes;

  void add(const Shape& shape, Index percent = 100, float scale = 1) {
    numbers.push_back(draw(size_of(shape), percent, scale));
    shapes.push_back(shape);
  }

  std::vector<Array> arrays() {
    std::vector<Array> all;
    for (std::size_t i = 0; i < shapes.size(); ++i) all.push_back({numbers[i].data(), shapes[i]});
    return all;
  }
};

List operator+(List a, const List& b) {
  a.numbers.insert(a.numbers.end(), b.numbers.begin(), b.numbers.end());
  a.shapes.insert(a.shapes.end(), b.shapes.begin(), b.shapes.end());
  return a;
}

// Runs `compute` on every path. In float32 all must give the same bits.
template <typename Compute>
void on_every_path(bool bfloat16, const Compute& compute) {
  std::vector<Numbers> first;
  for (const Arithmetic* set : instruction_sets()) {
    choose_instruction_set(set->name);
    for (int path = 0; path < 3; ++path) {
      set_skipping(static_cast<Skipping>(path));
      set_threads(3 - path);
      const std::vector<Numbers> results = compute();
      if (first.empty()) first = results;
      check(bfloat16 || results == first, "two paths differ");
    }
  }
  if (bfloat16) return;
  for (const Numbers& numbers : first) {
    for (float x : numbers) {
      std::uint32_t bits;
      std::memcpy(&bits, &x, sizeof bits);
      digest = digest * 31 + bits;
    }
  }
}

double seen_by_product(const Matrix& m, Index i, Index j, bool bfloat16) {
  const double x = m.data[m.transposed ? j * m.stride + i : i * m.stride + j];
  int exponent;
  const double fraction = std::frexp(x, &exponent);
  return bfloat16 ? std::ldexp(std::nearbyint(fraction * 256), exponent - 8) : x;
}

void check_product(Index rows, Index depth, Index columns, bool bfloat16, bool with_nan) {
  const Numbers a = draw(rows * depth, 5 + below(95));
  Numbers b = draw(depth * columns, 5 + below(95));
  if (with_nan) b[std::size_t(below(depth * columns))] = std::numeric_limits<float>::quiet_NaN();
  const bool flip_a = below(2), flip_b = below(2);
  const Matrix left = {a.data(), rows, depth, flip_a ? rows : depth, flip_a};
  const Matrix right = {b.data(), depth, columns, flip_b ? depth : columns, flip_b};
  std::vector<double> row(static_cast<std::size_t>(columns)), expected, wide;
  for (Index k = 0; k < depth * columns; ++k) {
    wide.push_back(seen_by_product(right, k / columns, k % columns, bfloat16));
  }
  for (Index i = 0; i < rows; ++i) {
    std::fill(row.begin(), row.end(), 0);
    for (Index k = 0; k < depth; ++k) {
      const double factor = seen_by_product(left, i, k, bfloat16), *terms = &wide[0] + k * columns;
      for (double& sum : row) sum += factor * *terms++;
    }
    expected.insert(expected.end(), row.begin(), row.end());
  }
  on_every_path(bfloat16 || with_nan, [&] {
    Numbers c(expected.size(), 7);
    multiply_either_way({left, right, {c.data(), rows, columns, columns}, {}, bfloat16});
    for (std::size_t i = 0; i < c.size(); ++i) {
      check(std::isnan(expected[i]) ? std::isnan(c[i]) : std::abs(c[i] - expected[i]) < 1e-4,
            "a product is wrong");
    }
    return std::vector<Numbers>{c};
  });
}

struct Network {
  Stack stack;
  List given, values, gradient;

  explicit Network(bool bfloat16) : stack{{}, std::size_t(1 + below(2)), 1e-5f, bfloat16} {
    const Index lanes = 1 + below(3), rows = std::min<Index>(side(), 97);
    const bool critic = below(3) == 0;
    Index width = 0;
    for (std::size_t i = 0; i < stack.parts; ++i) {
      given.add({lanes, rows, side()}, 50);
      width += given.shapes[i][2];
    }
    for (Index n = 1 + below(3); n > 0; --n) {
      const Index inputs = std::exchange(width, critic && n == 1 ? 1 : side());
      stack.layers.push_back({below(3) == 0, static_cast<Activation>(below(3))});
      if (critic) stack.layers.back() = {false, n == 1 ? Activation::kNone : Activation::kRelu};
      given.add({lanes, inputs, width}, 100, 1 / std::sqrt(float(inputs)));
      given.add({lanes, width});
      if (stack.layers.back().layer_norm) {
        for (int i = 0; i < 2; ++i) given.add({lanes, width});
        values.add({lanes, rows, width});
        values.add({lanes, rows});
      }
      values.add({lanes, rows, width});
    }
    gradient.add({lanes, rows, width}, 50);
  }

  // Both passes, and a step of Adam and of the average.
  std::vector<Numbers> train() const {
    List inputs = given, outputs = values, gradients = given;
    forward(stack, true, inputs.arrays(), outputs.arrays());
    List twins = gradient + gradient;
    forward(stack, false, (given + given).arrays(), twins.arrays());
    for (const Numbers& y : twins.numbers) check(y == outputs.numbers.back(), "a twin differs");
    backward(stack, std::vector<bool>(stack.parts, true), true,
             (given + outputs + gradient).arrays(), gradients.arrays());
    const Shape lanes = {given.shapes[0][0]};
    Numbers rate(std::size_t(lanes[0]), 0.01f), count(rate.size(), 1);
    List means = given, squares = given, targets = given;
    std::vector<Array> for_adam = {{rate.data(), lanes}, {count.data(), lanes}}, from_adam;
    std::vector<Array> for_average = {for_adam[0]};
    for (std::size_t i = 0; i < given.shapes.size(); ++i) {
      for (float& x : squares.numbers[i]) x *= x;
      for_adam.push_back(gradients.arrays()[i]);
      for (List* list : {&inputs, &means, &squares}) {
        for_adam.push_back(list->arrays()[i]);
        from_adam.push_back(for_adam.back());
      }
      for_average.insert(for_average.end(), {inputs.arrays()[i], means.arrays()[i]});
    }
    adam(0.9, 0.999, 1e-8, for_adam, from_adam);
    average(for_average, targets.arrays());
    return (outputs + gradients + inputs + squares + targets).numbers;
  }

  // With any one side of any one array a step shorter, nothing may be written.
  void check_refusal() const {
    List arguments = given + values + gradient, results = given;
    List& list = below(2) ? arguments : results;
    const auto which = std::size_t(below(Index(list.shapes.size())));
    std::vector<Index> sides(list.shapes[which].begin(), list.shapes[which].end());
    --sides[std::size_t(below(Index(sides.size())))];
    list.shapes[which] = Shape(sides.data(), sides.data() + sides.size());
    list.numbers[which] = Numbers(std::size_t(size_of(list.shapes[which])));
    const List before = results;
    try {
      backward(stack, std::vector<bool>(stack.parts, true), true, arguments.arrays(),
               results.arrays());
    } catch (const std::invalid_argument&) {
      return check(results.numbers == before.numbers, "a refused call wrote");
    }
    check(false, "a wrong shape was taken");
  }
};

// Both passes of a convolution of any shape, in one lane or two.
void check_convolution(bool bfloat16, bool in_place) {
  const Index kernel = 1 + below(5), stride = 1 + below(4), padding = in_place ? 0 : below(kernel);
  const Convolution layer = {kernel, stride, padding, Activation::kRelu, bfloat16};
  const Index lanes = 1 + below(2), images = 1 + below(20), channels = 1 + below(5);
  const Index height = kernel + below(9), width = kernel + below(9);
  const Index filters = in_place ? kGatheredUnit * (1 + below(5)) : 1 + below(20);
  const auto outputs = [&](Index side) { return (side + 2 * padding - kernel) / stride + 1; };
  List given, gradient;
  given.add({lanes, images, height, width, channels}, 60);
  given.add({lanes, kernel * kernel * channels, filters});
  given.add({lanes, filters});
  gradient.add({lanes, images, outputs(height), outputs(width), filters});
  on_every_path(bfloat16, [&] {
    List y = gradient, gradients = given;
    convolve(layer, given.arrays(), y.arrays());
    convolve_backward(layer, true, true, (given + y + gradient).arrays(), gradients.arrays());
    return (y + gradients).numbers;
  });
}

// As when the actor runs during a chunk of updates, and helpers fall asleep between calls.
void check_two_callers() {
  const Numbers a = draw(128 * 64, 40), b = draw(64 * 64);
  const auto product = [&] {
    Numbers c(128 * 64);
    multiply({{a.data(), 128, 64, 64}, {b.data(), 64, 64, 64}, {c.data(), 128, 64, 64}});
    return c;
  };
  const Numbers expected = product();
  const auto repeat = [&] {
    for (int i = 0; i < 40; ++i) {
      set_threads(2 + i % 3);
      check(product() == expected, "calls disturb each other");
      std::this_thread::sleep_for(std::chrono::microseconds(i % 8 * 150));
    }
  };
  std::thread other(repeat);
  repeat();
  other.join();
}

// A call that multiplies for each message, while the poster helps. Some pauses outlast the call.
void check_mailbox() {
  const Numbers a = draw(128 * 64, 40), b = draw(64 * 64);
  const auto product = [&](int index) {
    Numbers c(128 * 64);
    multiply({{a.data(), 128, 64, 64}, {b.data(), 64, 64, 64}, {c.data(), 128, 64, 64}});
    return c[std::size_t(index)];
  };
  Mailbox mailbox;
  std::thread call;
  float total = 0, expected = 0;
  const auto serve = [&] {
    for (int index = 0; mailbox.exchange({{&total, sizeof total}}, {{&index, sizeof index}});) {
      total += product(index);
    }
  };
  for (int i = 0; i < 60; ++i) {
    set_threads(1 + i % 4);
    expected += product(i);
    if (mailbox.post({&i, sizeof i})) {
      if (call.joinable()) call.join();
      call = std::thread(serve);
    }
    if (i % 3 == 0) continue;
    float reply = 0;
    while (!mailbox.collect({&reply, sizeof reply})) continue;
    check(reply == expected, "a message was lost");
    if (i % 7 == 0) mailbox.close();
    std::this_thread::sleep_for(std::chrono::milliseconds(i % 5 * 3));
  }
  mailbox.close();
  call.join();
}

}  // namespace

int main() {
  check(!instruction_sets().empty(), "there is no instruction set");
  check_product(1100, 9, 70, false, false);
  for (int i = 0; i < 60; ++i) {
    const Index rows = std::min<Index>(side(), 130), depth = side(), columns = side();
    check_product(rows, depth, columns, i % 3 == 0, i % 5 == 0);
  }
  for (int i = 0; i < 24; ++i) {
    const Network network(i % 6 == 0);
    on_every_path(network.stack.bfloat16, [&] { return network.train(); });
    for (int j = 0; j < 4; ++j) network.check_refusal();
  }
  for (int i = 0; i < 16; ++i) check_convolution(i % 6 == 0, i % 3 == 1);
  choose_instruction_set(instruction_sets()[0]->name);
  check_two_callers();
  check_mailbox();
  for (const Arithmetic* set : instruction_sets()) std::fprintf(stderr, "%s passed\n", set->name);
  std::printf("%08x\n", digest);
}
