#include "multiply.h"

#include <algorithm>
#include <atomic>

#include "processor.h"
#include "threads.h"

namespace trimtab {
namespace {

// Of one thread's share. With fewer it would spend most of its time on reading the operands.
constexpr Index kLeastRows = 16, kLeastColumns = 64;
constexpr Index kColumnUnit = 16;  // A cache line.

std::atomic<Skipping> skipping = Skipping::kByDensity;

template <typename Float>
View<Float> transposed(const View<Float>& m) {
  return {m.data, m.columns, m.rows, m.stride, !m.transposed};
}

template <typename Float>
View<Float> part(const View<Float>& m, Range rows, Range columns) {
  const Index at =
      m.transposed ? columns.start * m.stride + rows.start : rows.start * m.stride + columns.start;
  return {m.data + at, rows.size, columns.size, m.stride, m.transposed};
}

// In multiply-adds. Reading or writing a number in a distant cache costs about eight.
Index work(const Product& p) {
  return p.a.rows * p.b.rows * p.b.columns +
         8 * (p.a.rows * p.b.rows + p.b.rows * p.b.columns + p.a.rows * p.b.columns);
}

void multiply_here(const Product& p) {
  const Arithmetic& set = arithmetic();
  const Skipping rule = skipping.load(std::memory_order_relaxed);
  const float density = set.density(p.a);
  const bool pays = set.skipping_cost(p, density) < 1;
  set.multiply(p, rule == Skipping::kByDensity ? pays : rule == Skipping::kAlways, density);
}

}  // namespace

void set_skipping(Skipping rule) { skipping = rule; }

void multiply(const Product& p) {
  // A thread reads all of b for its rows and all of a for its columns, so squares read least.
  Index down = 1, across = 1;
  for (const Index shares = shares_for(work(p));;) {
    const Index rows = p.c.rows / down, columns = p.c.columns / across;
    const bool more_down = (down + 1) * across <= shares && p.c.rows / (down + 1) >= kLeastRows;
    const bool more_across =
        down * (across + 1) <= shares && p.c.columns / (across + 1) >= kLeastColumns;
    if (more_across && (!more_down || columns > rows)) {
      ++across;
    } else if (more_down) {
      ++down;
    } else {
      break;
    }
  }
  in_parallel(down * across, [&](Index share) {
    const Range rows = share_of(p.c.rows, kRowUnit, share % down, down), all = {0, p.b.rows};
    const Range columns = share_of(p.c.columns, kColumnUnit, share / down, across);
    const Output c = part(p.c, rows, columns);
    const Finish finish = shifted(p.finish, columns.start, c.data - p.c.data);
    Outer start = p.start;
    if (start.rows) start = {start.rows + rows.start, start.columns + columns.start};
    multiply_here({part(p.a, rows, all), part(p.b, all, columns), c, finish, p.bfloat16, start});
  });
}

void multiply_either_way(const Product& p) {
  const Arithmetic& set = arithmetic();
  const Outer start = {p.start.columns, p.start.rows};
  const Product flipped = {
      transposed(p.b), transposed(p.a), transposed(p.c), {}, p.bfloat16, start};
  const auto cost = [&](const Product& one) {
    const float share = std::min(1.0f, set.skipping_cost(one, set.density(one.a)));
    const Index padded = (one.c.columns + 15) / 16 * 16;
    const Index moved = one.a.rows * (one.b.rows + one.c.transposed * one.c.columns);
    return share * static_cast<float>(one.a.rows * one.b.rows * padded) +
           8 * static_cast<float>(moved);
  };
  multiply(cost(flipped) < cost(p) ? flipped : p);
}

}  // namespace trimtab
