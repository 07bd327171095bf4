// One thread's matrix product: blocks of b that stay in the first-level cache, against all rows of
// a.
#pragma once

#include "operands.h"
#include "rowwise.h"
#include "tiles.h"

namespace trimtab {
namespace {

// A block takes three quarters of a 32 KiB cache. Where few of its rows are read for each row of a,
// longer lists gain more than that cache does. So does a whole panel that just fills it.
constexpr Index kBlockFloats = 6144, kWholePanelFloats = 8192, kSparseBlockFloats = 16384;
constexpr float kSparse = 0.25f;
constexpr Index kDenseColumns = 64;
constexpr Index kMostRows = 512;  // Of a at a time. Each such part packs b again.

// How b is cut: into panels of columns, and each of those into blocks of `depth` rows.
class Blocking {
 public:
  Blocking(const Matrix& b, bool skip_zeros, float density)
      : vectors_(pieces(b.columns, kLanes)), even_(skip_zeros) {
    // A skipping row needs eight sums under way to hide the latency of each.
    panels = skip_zeros ? vectors_ / 8 : pieces(b.columns, kDenseColumns);
    if (skip_zeros && vectors_ > panels * kMostVectors) ++panels;
    widest = skip_zeros ? pieces(vectors_, panels) * kLanes : start(1);
    const bool long_lists = density < kSparse || b.rows * widest <= kWholePanelFloats;
    const Index floats = skip_zeros && long_lists ? kSparseBlockFloats : kBlockFloats;
    const Index deepest = least(floats / widest / 8 * 8, kLongestList);
    depth = pieces(pieces(b.rows, pieces(b.rows, deepest)), 8) * 8;
  }

  // A panel's first column. Dense ones are whole tiles wide, and the others as even as can be.
  Index start(Index panel) const {
    return even_ ? panel * vectors_ / panels * kLanes
                 : least(panel * kDenseColumns, vectors_ * kLanes);
  }

  Index panels, widest, depth;

 private:
  Index vectors_;
  bool even_;
};

// The non-zeros of a, in lists for each `depth` of its columns.
class Listed {
 public:
  Listed() = default;
  TRIMTAB_APART Listed(const Matrix a, Index depth) : rows_(a.rows), room_(a.rows * depth + 16) {
    const Index blocks = pieces(a.columns, depth);
    all_ = {borrow<float>(Use::kValues, blocks * room_),
            borrow<std::uint8_t>(Use::kPlaces, blocks * room_),
            borrow<std::int32_t>(Use::kEnds, blocks * (rows_ + 1))};
    const Listed self = *this;
    for (Index n = 0; n < blocks; ++n) self.from(n).ends[-1] = 0;
    for (Index i = 0; i < a.rows; ++i) {
      for (Index k = 0, n = 0; k < a.columns; k += depth, ++n) {
        list_non_zeros(a.data + i * a.stride + k, least(depth, a.columns - k), self.from(n), i);
      }
    }
  }

  Lists from(Index block) const {
    return {all_.values + block * room_, all_.places + block * room_,
            all_.ends + block * (rows_ + 1) + 1};
  }

 private:
  Lists all_ = {};
  Index rows_ = 0, room_ = 0;
};

// Takes one block of b through all rows of a. `sums` holds a panel's sums between its blocks, and
// after the last one if c is transposed.
void sweep(const Product& p, Rows multiply, Block block, bool last, Index column, float* sums) {
  const Index stride = block.vectors * kLanes, columns = least(stride, p.c.columns - column);
  const bool first = !block.from, finishes = last && !p.c.transposed;
  const bool relu = p.finish.activation == Activation::kRelu;
  const bool at_once = finishes && columns == stride &&
                       (relu || (p.finish.activation == Activation::kNone && !p.finish.bias));
  if (at_once && relu) block.ending = p.finish.bias ? Ending::kRelu : Ending::kReluSlope;
  block.to_stride = at_once ? p.c.stride : stride;
  for (Index i = 0; i < p.a.rows; i += kTileRows) {
    const Index rows = least(kTileRows, p.a.rows - i), at = i * p.c.stride + column;
    block.a.rows = rows;
    block.from = first ? nullptr : sums + i * stride;
    // Sums that begin and end here need not leave the first-level cache.
    block.to = at_once ? p.c.data + at : first && finishes ? sums : sums + i * stride;
    block.finish = shifted(p.finish, column, at);
    multiply(block);
    if (finishes && !at_once) {
      finish({block.to, rows, columns, stride}, block.finish,
             {p.c.data + at, rows, columns, p.c.stride});
    }
    block.a.data += rows * p.a.stride;
    if (block.start.rows) block.start.rows += rows;
    if (block.lists.ends) block.lists.ends += rows;
  }
}

template <bool kPairs>
void multiply_rows(const Product& p, bool skip_zeros, float density) {
  const Matrix a = p.a, b = p.b;
  const Blocking blocking(b, skip_zeros, density);
  const Listed listed = skip_zeros ? Listed(a, blocking.depth) : Listed();
  float* sums = borrow<float>(Use::kSums, a.rows * blocking.widest);
  alignas(64) float packed[kSparseBlockFloats], starts[kMostVectors * 16];

  for (Index panel = 0; panel < blocking.panels; ++panel) {
    const Index column = blocking.start(panel), stride = blocking.start(panel + 1) - column;
    const Index columns = least(stride, b.columns - column);
    if (p.start.rows) pack({p.start.columns, 1, 0, 0}, 0, column, {starts, 1, columns, stride});
    for (Index k = 0; k < b.rows; k += blocking.depth) {
      const Index depth = least(blocking.depth, b.rows - k);
      Block block = {};
      block.a = {a.data + k, a.rows, depth, a.stride};
      block.vectors = stride / kLanes;
      block.from = k > 0 ? sums : nullptr;
      block.start = {p.start.rows, starts};
      bool skip = false;
      // A block that is read only once does not repay a copy.
      if (!skip_zeros && !b.transposed && a.rows <= kTileRows && columns == stride) {
        block.b = b.data + k * b.stride + column;
        block.b_stride = b.stride;
      } else {
        // Zero times NaN or infinity is NaN, which skipping would hide.
        skip = pack(b, k, column, {packed, depth, columns, stride}) && skip_zeros;
        block.b = packed;
        block.b_stride = stride;
      }
      if (skip) block.lists = listed.from(k / blocking.depth);
      sweep(p, skip ? skipping_rows_for<kPairs>(block.vectors) : dense_rows<kPairs>, block,
            k + depth == b.rows, column, sums);
    }
    if (p.c.transposed) {
      transpose({sums, a.rows, columns, stride}, p.c.data + column * p.c.stride, p.c.stride);
    }
  }
}

void multiply(const Product& product, bool skip_zeros, float density) {
  Product p = product;
  if (p.bfloat16) {
    const Rounded b = rounded(p.b, true, Use::kRight);
    p.a = rounded(p.a, false, Use::kLeft).matrix;
    p.b = b.matrix;
    skip_zeros = skip_zeros && b.finite;
  }
  const Index most = pieces(p.a.rows, pieces(p.a.rows, kMostRows));
  for (Index first = 0; first < p.a.rows; first += most) {
    Product part = p;
    const Index at = p.c.transposed ? first : first * p.c.stride;
    part.a = rows_of(p.a, first, least(most, p.a.rows - first));
    part.c.data += at;
    if (p.start.rows) part.start.rows += first;
    part.finish = shifted(p.finish, 0, at);
    if (kHasPairs && p.bfloat16) {
      multiply_rows<kHasPairs>(part, skip_zeros, density);
    } else {
      multiply_rows<false>(part, skip_zeros, density);
    }
  }
}

float skipping_cost(const Product& p, float density) {
  if (kHasPairs && p.bfloat16) density = density * (2 - density);  // Either half of a pair.
  const float vectors = static_cast<float>(pieces(p.b.columns, kLanes));
  const float latency = vectors < 8 ? 8 / vectors : 1;
  // Fitted on AVX2. Dense tiles gain from 32 registers, and skipping does not.
  const float per_non_zero = kRegisters > 16 ? 1.6f : 1.3f;
  // Listing repays itself over b's columns, a row's start over its rows, and packing over a's rows.
  const float overhead = 1 / vectors + 8 / float(p.b.rows) + 2 / float(p.a.rows);
  return per_non_zero * latency * density + 0.1f + overhead;
}

}  // namespace
}  // namespace trimtab
