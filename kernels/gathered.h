// A product whose left operand is read in place, through tables of offsets.
#pragma once

#include "rowwise.h"

namespace trimtab {
namespace {

// With kAdjacent, the tile's rows lie side by side in a, and share one pointer.
template <int kRows, int kVectors, bool kAdjacent = false>
TRIMTAB_APART void gathered_tile(const Gathered& p, Index row, Index column) {
  const Index width = p.c.stride, depth = p.b.rows, b_stride = p.b.stride;
  const float *rows[kRows], *b = p.b.data + column;
  TRIMTAB_UNROLL
  for (int i = 0; i < kRows; ++i)
    rows[i] = p.a + (kAdjacent ? p.row_offsets[row] + i : p.row_offsets[row + i]);
  Vector sums[kRows][kVectors] = {};
  for (const Index *offset = p.column_offsets, *end = offset + depth; offset < end; ++offset) {
    TRIMTAB_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vector factor = splat(rows[i] + *offset);
      TRIMTAB_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[i][v] = fma(factor, load(b + v * kLanes), sums[i][v]);
    }
    b += b_stride;
  }
  float* to = p.c.data + row * width + column;
  TRIMTAB_UNROLL
  for (int i = 0; i < kRows; ++i) {
    TRIMTAB_UNROLL
    for (int v = 0; v < kVectors; ++v) store(to + i * width + v * kLanes, sums[i][v]);
  }
}

// Covers the columns from `column` on with the widest tiles that fit.
template <int kVectors = kRegisters / 8>
void gathered_columns(const Gathered& p, Index column) {
  // Eight sums hide the latency of each, and more rows would need more pointers than registers.
  constexpr int kRows = kVectors == kRegisters / 8 ? 6 : 8;
  constexpr int kRun = kRegisters / 2 / kVectors;
  static_assert(kRows <= kLeastGatheredRows);
  for (; column + kVectors * kLanes <= p.c.columns; column += kVectors * kLanes) {
    for (Index row = 0; row < p.c.rows;) {
      if (row + kRun <= p.c.rows &&
          p.row_offsets[row + kRun - 1] == p.row_offsets[row] + kRun - 1) {
        gathered_tile<kRun, kVectors, true>(p, row, column);
        row += kRun;
      } else {  // The last tile overlaps its neighbour.
        gathered_tile<kRows, kVectors>(p, least(row, p.c.rows - kRows), column);
        row += kRows;
      }
    }
  }
  if constexpr (kVectors > 1) gathered_columns<kVectors / 2>(p, column);
}

void multiply_gathered(const Gathered& p) { gathered_columns(p, 0); }

}  // namespace
}  // namespace trimtab
