// Gets a product's operands into the forms that the tiles read.
#pragma once

#include "simd.h"

namespace trimtab {
namespace {

// The matrix as it lies in memory.
Matrix stored(const Matrix& m) {
  return m.transposed ? Matrix{m.data, m.columns, m.rows, m.stride} : m;
}

TRIMTAB_APART void transpose(const Matrix from, float* to, Index stride) {
  if (from.rows < kSquare || from.columns < kSquare) {
    for (Index i = 0; i < from.rows; ++i) {
      for (Index j = 0; j < from.columns; ++j) to[j * stride + i] = from.data[i * from.stride + j];
    }
    return;
  }
  // The last squares overlap their neighbours.
  for (Index row = 0; row < from.rows; row += kSquare) {
    const Index i = least(row, from.rows - kSquare);
    for (Index column = 0; column < from.columns; column += kSquare) {
      const Index j = least(column, from.columns - kSquare);
      transpose_square(from.data + i * from.stride + j, from.stride, to + j * stride + i, stride);
    }
  }
}

// Rows [first, first + rows) of a, with each row's elements side by side.
Matrix rows_of(const Matrix& a, Index first, Index rows) {
  if (!a.transposed) return {a.data + first * a.stride, rows, a.columns, a.stride};
  // An odd number of cache lines, so that the rows spread over all of the cache's sets.
  const Index stride = (pieces(a.columns, 16) | 1) * 16;
  float* to = borrow<float>(Use::kTransposed, rows * stride);
  transpose({a.data + first, a.columns, rows, a.stride}, to, stride);
  return {to, rows, a.columns, stride};
}

// Copies the part of b that starts at (row, column) to `block`, and pads its rows with zeros.
// Returns whether all of it is finite.
TRIMTAB_APART bool pack(const Matrix b, Index row, Index column, const Output block) {
  Words seen = {};
  const auto note = [&](Vector v) { seen |= Words(v - v); };
  if (b.transposed) {
    if (block.columns < block.stride) {
      for (Index k = 1; k <= block.rows; ++k)
        store(block.data + k * block.stride - kLanes, Vector{});
    }
    const float* from = b.data + column * b.stride + row;
    transpose({from, block.columns, block.rows, b.stride}, block.data, block.stride);
    _Pragma("GCC unroll 4") for (Index j = 0; j < block.rows * block.stride; j += kLanes) {
      note(load(block.data + j));
    }
  } else {
    for (Index k = 0; k < block.rows; ++k) {
      const float* from = b.data + (row + k) * b.stride + column;
      float* to = block.data + k * block.stride;
      each_vector(block.columns, [&](Index j, Index n) {
        const Vector v = load(from + j, n);
        note(v);
        store(to + j, v);
      });
    }
  }
  return non_zeros(Vector(seen)) == 0;
}

float density(const Matrix& matrix) {
  const Matrix m = stored(matrix);
  Index seen = 0, found = 0;
  for (Index i = 0; i < m.rows; i += pieces(m.rows, 7), seen += m.columns) {
    const float* row = m.data + i * m.stride;
    each_vector(m.columns, [&](Index j, Index n) {
      found += __builtin_popcount(non_zeros(load(row + j, n)));
    });
  }
  return static_cast<float>(found) / static_cast<float>(seen);
}

// For each byte, the places of its set bits, as a byte each.
struct Places {
  std::uint64_t of[256] = {};
  constexpr Places() {
    for (unsigned bits = 0; bits < 256; ++bits) {
      for (unsigned place = 8; place-- > 0;) {
        if (bits >> place & 1) of[bits] = of[bits] << 8 | place;
      }
    }
  }
};
constexpr Places kPlaces;

// The non-zeros of some rows, one row after another. A place is a byte, so rows are at most
// kLongestList long. Row i has the entries from ends[i - 1] to ends[i].
struct Lists {
  float* values;
  std::uint8_t* places;
  std::int32_t* ends;
};
constexpr Index kLongestList = 256;
constexpr int kListStep = 4;  // Zeros pad each row to a multiple of this.

// May write up to 16 entries past the row's end.
TRIMTAB_INLINE void list_non_zeros(const float* row, Index size, Lists lists, Index i) {
  constexpr int kBits = kLanes < 8 ? kLanes : 8;
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  Index end = lists.ends[i - 1];
  std::uint64_t offsets = 0;
  each_vector(size, [&](Index j, Index n) {
    const Vector v = load(row + j, n);
    const unsigned found = non_zeros(v);
    store(lists.values + end, compress(v, found, kPlaces.of));
    TRIMTAB_UNROLL
    for (int shift = 0; shift < kLanes; shift += kBits) {
      const unsigned bits = kLanes > 8 ? found >> shift & 0xFF : found;
      const std::uint64_t places = kPlaces.of[bits] + offsets;
      __builtin_memcpy(lists.places + end, &places, sizeof places);
      end += __builtin_popcount(bits);
      offsets += kBits * kEachByte;
    }
  });
  store(lists.values + end, Vector{});
  __builtin_memset(lists.places + end, 0, kListStep);
  lists.ends[i] = static_cast<std::int32_t>((end + kListStep - 1) & -kListStep);
}

// The nearest bfloat16, with ties to even, in the upper half of the word.
TRIMTAB_INLINE std::uint32_t to_bfloat16(float x) {
  std::uint32_t bits;
  __builtin_memcpy(&bits, &x, sizeof bits);
  return (x != x ? 0x7FC00000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000;
}

struct Rounded {
  Matrix matrix;
  bool finite;
};

// The matrix in bfloat16. If the processor multiplies pairs, each word holds two neighbours along
// the axis that the product sums over, the earlier one in the upper half.
Rounded rounded(const Matrix& matrix, bool summed_over_rows, Use use) {
  const Matrix from = stored(matrix);
  const bool down = kHasPairs && summed_over_rows != matrix.transposed, across = kHasPairs && !down;
  const Index rows = pieces(from.rows, 1 + down), columns = pieces(from.columns, 1 + across);
  float* data = borrow<float>(use, rows * columns);
  std::uint32_t overflows = 0;
  for (Index i = 0; i < rows; ++i) {
    const float* row = from.data + (i << down) * from.stride;
    const auto put = [&, to = data + i * columns](Index j, float upper, float lower) {
      const std::uint32_t word = to_bfloat16(upper) | to_bfloat16(lower) >> 16;
      overflows |= (word & 0x7F807F80) + 0x00800080;  // An exponent of all ones carries.
      __builtin_memcpy(to + j, &word, sizeof word);
    };
    if (across) {
      for (Index j = 0; j < from.columns / 2; ++j) put(j, row[2 * j], row[2 * j + 1]);
      if (from.columns % 2) put(columns - 1, row[from.columns - 1], 0);
    } else if (down && 2 * i + 1 < from.rows) {
      for (Index j = 0; j < columns; ++j) put(j, row[j], row[from.stride + j]);
    } else {
      for (Index j = 0; j < columns; ++j) put(j, row[j], 0);
    }
  }
  return {matrix.transposed ? Matrix{data, columns, rows, columns, true}
                            : Matrix{data, rows, columns, columns},
          (overflows & 0x80008000) == 0};
}

}  // namespace
}  // namespace trimtab
