// Vectors of floats, and the few operations on them that differ between instruction sets.
//
// This header and those that include it are compiled with other flags each time. They use nothing
// from the standard library that has a body, since the linker could pick a copy with instructions
// that the processor lacks.
#pragma once

#include "arithmetic.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define TRIMTAB_INLINE inline __attribute__((always_inline))
#define TRIMTAB_APART __attribute__((noinline))  // A hot loop needs all the registers to itself.
#define TRIMTAB_UNROLL _Pragma("GCC unroll 16")

namespace trimtab {
namespace {

// TRIMTAB_EMULATE gives AVX-512's shapes in plain loops, for tests on any processor.
#if defined(TRIMTAB_EMULATE) || defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 32;
#endif

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Words = std::int32_t __attribute__((vector_size(4 * kLanes)));

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index pieces(Index size, Index piece) { return (size + piece - 1) / piece; }

TRIMTAB_INLINE Vector splat(float x) { return x - Vector{}; }

// Copies bits, where the subtraction above might flush or quieten a pair of bfloat16 numbers.
TRIMTAB_INLINE Vector splat(const float* from) {
  std::int32_t word;
  __builtin_memcpy(&word, from, sizeof word);
  return Vector(word + Words{});
}

// The same for four neighbours. With AVX2 they share one load, since loads limit the skipping path.
TRIMTAB_INLINE void splat_four(const float* from, Vector (&to)[4]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  Vector both = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
  asm("" : "+x"(both));  // Or the compiler would load each by itself again.
  to[0] = _mm256_permute_ps(both, 0x00);
  to[1] = _mm256_permute_ps(both, 0x55);
  to[2] = _mm256_permute_ps(both, 0xAA);
  to[3] = _mm256_permute_ps(both, 0xFF);
#else
  TRIMTAB_UNROLL
  for (int i = 0; i < 4; ++i) to[i] = splat(from + i);
#endif
}

TRIMTAB_INLINE Vector load(const float* from) {
  Vector v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

TRIMTAB_INLINE void store(float* to, Vector v) { __builtin_memcpy(to, &v, sizeof v); }

// The first `count` lanes, where that may be more than there are. The others are zero.
TRIMTAB_INLINE Vector load(const float* from, Index count) {
  if (count >= kLanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1 << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(Words{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int>(count)));
#else
  Vector v = {};
  for (int i = 0; i < count; ++i) v[i] = from[i];
  return v;
#endif
}

TRIMTAB_INLINE void store(float* to, Vector v, Index count) {
  if (count >= kLanes) return store(to, v);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1 << count) - 1), v);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, __m256i(Words{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int>(count)), v);
#else
  for (int i = 0; i < count; ++i) to[i] = v[i];
#endif
}

// Calls body(start, count) for each vector of a row. Only the last call needs to heed the count.
template <typename Body>
TRIMTAB_INLINE void each_vector(Index size, Body body) {
  Index start = 0;
  for (; start + kLanes <= size; start += kLanes) body(start, Index{kLanes});
  if (start < size) body(start, size - start);
}

// a b + c, rounded once.
TRIMTAB_INLINE Vector fma(Vector a, Vector b, Vector c) {
#if defined(TRIMTAB_EMULATE)
  for (int i = 0; i < kLanes; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
  return c;
#elif defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return vfmaq_f32(c, a, b);
#endif
}

// The same where each lane of a and b holds two bfloat16 numbers, and c gains both products.
#if defined(TRIMTAB_EMULATE) || defined(TRIMTAB_PAIRS)
constexpr bool kHasPairs = true;
#else
constexpr bool kHasPairs = false;
#endif

TRIMTAB_INLINE Vector fma_pairs(Vector a, Vector b, Vector c) {
#if defined(TRIMTAB_PAIRS) && defined(__AVX512F__)
  return _mm512_dpbf16_ps(c, __m512bh(a), __m512bh(b));
#elif defined(TRIMTAB_PAIRS)
  return vbfdotq_f32(c, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
#else
  c = fma(Vector(Words(a) & ~0xFFFF), Vector(Words(b) & ~0xFFFF), c);
  return fma(Vector(Words(a) << 16), Vector(Words(b) << 16), c);
#endif
}

TRIMTAB_INLINE Vector sqrt(Vector v) {
#if defined(TRIMTAB_EMULATE)
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
#elif defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xFFFF, v);  // The plain one makes GCC 12 warn in its own header.
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(v);
#else
  return vsqrtq_f32(v);
#endif
}

// A bit for each lane that has any bit set. NaN does, and so does a pair with one non-zero half.
TRIMTAB_INLINE unsigned non_zeros(Vector v) {
#if defined(TRIMTAB_EMULATE)
  unsigned bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= unsigned{Words(v)[i] != 0} << i;
  return bits;
#elif defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(v), __m512i(v));
#elif defined(__AVX2__)
  return static_cast<unsigned>(_mm256_movemask_ps(Vector(Words(v) == 0))) ^ 0xFF;
#else
  return static_cast<unsigned>(vaddvq_s32((Words(v) != 0) & Words{1, 2, 4, 8}));
#endif
}

// Moves the lanes whose bits are set to the front. `places` lists the set bits of each byte.
TRIMTAB_INLINE Vector compress(Vector v, unsigned bits,
                               [[maybe_unused]] const std::uint64_t* places) {
#if defined(__AVX512F__)
  return _mm512_mask_compress_ps(v, static_cast<__mmask16>(bits), v);
#elif defined(__AVX2__)
  const __m128i bytes = _mm_cvtsi64_si128(static_cast<long long>(places[bits]));
  return _mm256_permutevar8x32_ps(v, _mm256_cvtepu8_epi32(bytes));
#else
  Vector front = v;
  TRIMTAB_UNROLL
  for (unsigned i = 0, n = 0; i < kLanes; ++i) {
    front[n] = v[i];
    n += bits >> i & 1;
  }
  return front;
#endif
}

#if defined(__AVX2__)
constexpr int kSquare = 8;
#else
constexpr int kSquare = 4;
#endif

// Transposes kSquare rows of kSquare numbers.
TRIMTAB_INLINE void transpose_square(const float* from, Index from_stride, float* to,
                                     Index to_stride) {
#if defined(__AVX2__)
  TRIMTAB_UNROLL
  for (int half = 0; half < 8; half += 4) {
    __m256 r[4];
    TRIMTAB_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* row = from + i * from_stride + half;
      r[i] = _mm256_set_m128(_mm_loadu_ps(row + 4 * from_stride), _mm_loadu_ps(row));
    }
    const __m256 low01 = _mm256_unpacklo_ps(r[0], r[1]), high01 = _mm256_unpackhi_ps(r[0], r[1]);
    const __m256 low23 = _mm256_unpacklo_ps(r[2], r[3]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
    _mm256_storeu_ps(to + (half + 0) * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
    _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
  }
#elif defined(__aarch64__)
  const float32x4x2_t even = vzipq_f32(vld1q_f32(from), vld1q_f32(from + 2 * from_stride));
  const float32x4x2_t odd =
      vzipq_f32(vld1q_f32(from + from_stride), vld1q_f32(from + 3 * from_stride));
  TRIMTAB_UNROLL
  for (int half = 0; half < 2; ++half) {
    vst1q_f32(to + 2 * half * to_stride, vzip1q_f32(even.val[half], odd.val[half]));
    vst1q_f32(to + (2 * half + 1) * to_stride, vzip2q_f32(even.val[half], odd.val[half]));
  }
#else
  for (int i = 0; i < kSquare; ++i) {
    for (int j = 0; j < kSquare; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
#endif
}

}  // namespace
}  // namespace trimtab
