// The inner loops of a product, which keep their sums in registers.
#pragma once

#include "operands.h"
#include "rowwise.h"

namespace trimtab {
namespace {

constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr int kMostVectors = 12;  // In a row of a block.

// The commonest kinds of Finish, which tiles do straight from their registers.
enum class Ending { kNone, kRelu, kReluSlope };

// to = ending(from + a b), for some rows of a and a block of b that is `vectors` wide.
struct Block {
  Matrix a;
  Lists lists;  // Of a, for skipping.
  const float* b;
  Index b_stride, vectors;
  const float* from;  // Without gaps between its rows. If null, `start` takes its place.
  Outer start;
  float* to;
  Index to_stride;
  Ending ending;
  Finish finish;
};

// Sums for kRows rows and kVectors vectors of a block.
template <bool kPairs, int kRows, int kVectors>
class Tile {
 public:
  TRIMTAB_INLINE Tile(const Block& block, Index row, Index column) {
    const Index stride = block.vectors * kLanes;
    if (block.from) {
      const float* from = block.from + row * stride + column;
      each([&](int i, int v) { sums_[i][v] = load(from + i * stride + v * kLanes); });
    } else if (block.start.rows) {
      const float *rows = block.start.rows + row, *columns = block.start.columns + column;
      each([&](int i, int v) {
        sums_[i][v] = fma(splat(rows + i), load(columns + v * kLanes), Vector{});
      });
    }
  }

  TRIMTAB_INLINE void add(int i, int v, Vector a, Vector b) {
    sums_[i][v] = kPairs ? fma_pairs(a, b, sums_[i][v]) : fma(a, b, sums_[i][v]);
  }

  TRIMTAB_INLINE void put(const Block& block, Index row, Index column) const {
    const Index stride = block.to_stride, at = row * stride + column;
    float* to = block.to + at;
    if (block.ending == Ending::kNone) {
      each([&](int i, int v) { store(to + i * stride + v * kLanes, sums_[i][v]); });
    } else if (block.ending == Ending::kRelu) {
      const float* bias = block.finish.bias + column;
      each([&](int i, int v) {
        store(to + i * stride + v * kLanes, relu(sums_[i][v] + load(bias + v * kLanes)));
      });
    } else {
      const float* outputs = block.finish.outputs + at;
      each([&](int i, int v) {
        const Index place = i * stride + v * kLanes;
        store(to + place, times_relu_slope(sums_[i][v], load(outputs + place)));
      });
    }
  }

 private:
  template <typename Body>
  static TRIMTAB_INLINE void each(Body body) {
    TRIMTAB_UNROLL
    for (int i = 0; i < kRows; ++i) {
      TRIMTAB_UNROLL
      for (int v = 0; v < kVectors; ++v) body(i, v);
    }
  }

  Vector sums_[kRows][kVectors] = {};
};

// Covers the vectors from `start` on with the widest tiles that fit.
template <bool kPairs, int kRows, int kVectors>
TRIMTAB_INLINE void dense_tiles(const Block& block, Index start) {
  const Index depth = block.a.columns, a_stride = block.a.stride, b_stride = block.b_stride;
  for (; start + kVectors <= block.vectors; start += kVectors) {
    Tile<kPairs, kRows, kVectors> tile(block, 0, start * kLanes);
    const float *a = block.a.data, *b = block.b + start * kLanes;
#pragma GCC unroll 2
    for (Index k = 0; k < depth; ++k) {
      Vector row[kVectors];
      TRIMTAB_UNROLL
      for (int v = 0; v < kVectors; ++v) row[v] = load(b + k * b_stride + v * kLanes);
      TRIMTAB_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector factor = splat(a + i * a_stride + k);
        TRIMTAB_UNROLL
        for (int v = 0; v < kVectors; ++v) tile.add(i, v, factor, row[v]);
      }
    }
    tile.put(block, 0, start * kLanes);
  }
  if constexpr (kVectors > 1) dense_tiles<kPairs, kRows, kVectors / 2>(block, start);
}

// For up to kTileRows rows.
template <bool kPairs, int kRows = kTileRows>
TRIMTAB_APART void dense_rows(const Block& block) {
  if constexpr (kRows > 1) {
    if (block.a.rows < kRows) return dense_rows<kPairs, kRows - 1>(block);
  }
  // Fewer rows leave registers for more columns, and need them to keep the processor busy.
  dense_tiles<kPairs, kRows, kRows == 1 ? 8 : kRows == 2 ? 4 : kTileVectors>(block, 0);
}

// Adds only the rows of b that a row's list names. The block must have no gaps between its rows.
template <bool kPairs, int kVectors>
TRIMTAB_APART void skipping_rows(const Block& given) {
  Block block = given;
  block.vectors = kVectors;
  for (Index i = 0; i < block.a.rows; ++i) {
    Tile<kPairs, 1, kVectors> tile(block, i, 0);
    for (Index n = block.lists.ends[i - 1], end = block.lists.ends[i]; n < end; n += kListStep) {
      std::uint32_t places;
      __builtin_memcpy(&places, block.lists.places + n, kListStep);
      Vector factors[kListStep];
      splat_four(block.lists.values + n, factors);
      TRIMTAB_UNROLL
      for (int u = 0; u < kListStep; ++u) {
        const float* row = block.b + Index{places >> 8 * u & 0xFF} * kVectors * kLanes;
        asm("" : "+r"(row));  // Intel's cores split a multiply-add whose address has two registers.
        TRIMTAB_UNROLL
        for (int v = 0; v < kVectors; ++v) tile.add(0, v, factors[u], load(row + v * kLanes));
      }
    }
    tile.put(block, i, 0);
  }
}

using Rows = void (*)(const Block&);

template <bool kPairs, int kVectors = kMostVectors>
Rows skipping_rows_for(Index vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return skipping_rows_for<kPairs, kVectors - 1>(vectors);
  }
  return skipping_rows<kPairs, kVectors>;
}

}  // namespace
}  // namespace trimtab
