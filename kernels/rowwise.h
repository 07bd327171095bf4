// Everything but the products: activations, layer norm, sums and the optimiser's steps.
#pragma once

#include "simd.h"

namespace trimtab {
namespace {

// tanh |x| = m / (m + 2), where m = exp(2|x|) - 1 = 2^n (exp(r) - 1) + 2^n - 1 and |r| < 0.35.
TRIMTAB_INLINE Vector tanh(Vector x) {
  const Words sign = Words(x) & INT32_MIN;
  Vector twice = Vector(Words(x) ^ sign) * 2.0f;
  twice = twice > 20.0f ? splat(20.0f) : twice;  // NaN passes.
  // Adding 1.5 * 2^23 rounds to a whole number, which then stands in the lowest bits.
  const Vector shifted = fma(twice, splat(1.44269504f), splat(12582912.0f));
  const Vector n = shifted - 12582912.0f, power = Vector(((Words(shifted) & 63) + 127) << 23);
  const Vector r = fma(n, splat(-0.693147181f), twice);
  Vector series = fma(r, splat(1.0f / 5040), splat(1.0f / 720));
  series = fma(r, series, splat(1.0f / 120));
  series = fma(r, series, splat(1.0f / 24));
  series = fma(r, series, splat(1.0f / 6));
  series = fma(r, series, splat(0.5f));
  const Vector m = fma(power, fma(r * r, series, r), power - 1.0f);
  return Vector(Words(m / (m + 2.0f)) | sign);
}

TRIMTAB_INLINE Vector relu(Vector x) { return x < 0.0f ? Vector{} : x; }  // NaN passes.

TRIMTAB_INLINE Vector times_relu_slope(Vector gradient, Vector y) {
  return y > 0.0f ? gradient : Vector{};
}

TRIMTAB_INLINE Vector activate(Activation activation, Vector x) {
  if (activation == Activation::kRelu) return relu(x);
  return activation == Activation::kTanh ? tanh(x) : x;
}

template <Activation kActivation>
TRIMTAB_INLINE void finish_with(const Matrix sums, const Finish how, const Output to) {
  for (Index i = 0; i < to.rows; ++i) {
    const float* from = sums.data + i * sums.stride;
    float* row = to.data + i * to.stride;
    if (how.bias) {
      each_vector(to.columns, [&](Index j, Index n) {
        store(row + j, activate(kActivation, load(from + j, n) + load(how.bias + j, n)), n);
      });
    } else if (kActivation == Activation::kNone) {
      each_vector(to.columns, [&](Index j, Index n) { store(row + j, load(from + j, n), n); });
    } else {
      const float* outputs = how.outputs + i * to.stride;
      each_vector(to.columns, [&](Index j, Index n) {
        const Vector y = load(outputs + j, n), gradient = load(from + j, n);
        if (kActivation == Activation::kRelu) {
          store(row + j, times_relu_slope(gradient, y), n);
        } else {
          store(row + j, gradient * fma(-y, y, splat(1.0f)), n);
        }
      });
    }
  }
}

void finish(const Matrix& sums, const Finish& how, const Output& to) {
  switch (how.activation) {
    case Activation::kNone:
      return finish_with<Activation::kNone>(sums, how, to);
    case Activation::kRelu:
      return finish_with<Activation::kRelu>(sums, how, to);
    case Activation::kTanh:
      return finish_with<Activation::kTanh>(sums, how, to);
  }
}

// The sum of term(start, count) over a row, as 16 interleaved sums whatever the vector width.
// Lanes past `count` must be zero.
template <typename Term>
TRIMTAB_INLINE float sum_along(Index size, Term term) {
  constexpr int kVectors = 16 / kLanes;
  Vector sums[kVectors] = {};
  Index start = 0;
  for (; start + 16 <= size; start += 16) {
    TRIMTAB_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] += term(start + v * kLanes, kLanes);
  }
  TRIMTAB_UNROLL
  for (int v = 0; v < kVectors; ++v, start += kLanes) {
    if (start < size) sums[v] += term(start, size - start);
  }
  using Four = float __attribute__((vector_size(16)));
  Four fours[4];
  __builtin_memcpy(fours, sums, sizeof fours);
  const Four four = (fours[0] + fours[2]) + (fours[1] + fours[3]);
  return (four[0] + four[2]) + (four[1] + four[3]);
}

TRIMTAB_INLINE float dot(const float* a, const float* b, Index size) {
  return sum_along(size, [&](Index j, Index n) { return load(a + j, n) * load(b + j, n); });
}

// Tiles would leave all lanes but one idle here.
void multiply_column(const Matrix& a, const float* b, float bias, float* sums) {
  for (Index i = 0; i < a.rows; ++i) sums[i] = dot(a.data + i * a.stride, b, a.columns) + bias;
}

float find_usual(const Matrix& y, const float* weights, float* usual) {
  Words gains = {};
  each_vector(y.columns, [&](Index j, Index n) {
    Words lead = Words{} - static_cast<int>(y.rows);  // Of the active rows over the others.
    for (Index i = 0; i < y.rows; ++i) lead += (load(y.data + i * y.stride + j, n) > 0.0f) & 2;
    store(usual + j, lead > 0 ? load(weights + j, n) : Vector{}, n);
    gains += lead & (lead > 0);
  });
  int gain = 0;
  for (int lane = 0; lane < kLanes; ++lane) gain += gains[lane];
  return static_cast<float>(gain) / static_cast<float>(y.rows * y.columns);
}

void unusual_slopes(const Matrix& outputs, const Outer& outer, const float* usual, float* to) {
  const Matrix y = outputs;
  const float* weights = outer.columns;
  for (Index i = 0; i < y.rows; ++i, to += y.stride) {
    const Vector factor = splat(outer.rows + i);
    each_vector(y.columns, [&](Index j, Index n) {
      const Vector own = times_relu_slope(load(weights + j, n), load(y.data + i * y.stride + j, n));
      store(to + j, fma(factor, own - load(usual + j, n), Vector{}), n);  // Never -0.
    });
  }
}

TRIMTAB_INLINE Vector magnitude(Vector x) { return Vector(Words(x) & INT32_MAX); }

void clear_residues(const Matrix& inputs, const Outer& usual, float* sizes, const Output& to) {
  const Matrix x = inputs;
  const Output gradient = to;
  const float *factors = usual.rows, *weights = usual.columns;
  for (Index i = 0; i < x.columns; ++i) sizes[i] = 0;
  for (Index r = 0; r < x.rows; ++r) {
    const Vector factor = magnitude(splat(factors + r));
    each_vector(x.columns, [&](Index i, Index n) {
      const Vector input = magnitude(load(x.data + r * x.stride + i, n));
      store(sizes + i, fma(factor, input, load(sizes + i, n)), n);
    });
  }
  for (Index i = 0; i < gradient.rows; ++i) {
    const Vector rounding = splat(sizes[i] * 0x1p-20f);  // 16 roundings, all in one direction.
    float* row = gradient.data + i * gradient.stride;
    each_vector(gradient.columns, [&](Index j, Index n) {
      const Vector sum = load(row + j, n), least = rounding * magnitude(load(weights + j, n));
      store(row + j, magnitude(sum) < least ? Vector{} : sum, n);  // NaN passes.
    });
  }
}

void sum_rows(const Matrix& matrix, const float* factors, float* sums) {
  const Matrix a = matrix;
  for (Index j = 0; j < a.columns; ++j) sums[j] = 0;
  const auto add = [&](Index first, int rows) __attribute__((always_inline)) {
    each_vector(a.columns, [&](Index j, Index n) {
      Vector sum = load(sums + j, n);
      for (int i = 0; i < rows; ++i) {
        const Index at = (first + i) * a.stride + j;
        const Vector term = load(a.data + at, n);
        sum = factors ? fma(term, load(factors + at, n), sum) : sum + term;
      }
      store(sums + j, sum, n);
    });
  };
  Index i = 0;
  for (; i + 4 <= a.rows; i += 4) add(i, 4);
  for (; i < a.rows; ++i) add(i, 1);
}

void normalize(const Norm& settings, float* x, float* inverse_deviations, float* outputs) {
  const Norm norm = settings;
  const float width = static_cast<float>(norm.width);
  for (Index i = 0; i < norm.rows; ++i, x += norm.width, outputs += norm.width) {
    const float mean =
        sum_along(norm.width, [&](Index j, Index n) { return load(x + j, n); }) / width;
    each_vector(norm.width, [&](Index j, Index n) { store(x + j, load(x + j, n) - mean, n); });
    const float inverse = 1 / __builtin_sqrtf(dot(x, x, norm.width) / width + norm.epsilon);
    if (inverse_deviations) inverse_deviations[i] = inverse;
    each_vector(norm.width, [&](Index j, Index n) {
      const Vector standard = load(x + j, n) * inverse;
      const Vector y = fma(standard, load(norm.scale + j, n), load(norm.bias + j, n));
      store(x + j, standard, n);
      store(outputs + j, activate(norm.activation, y), n);
    });
  }
}

void normalize_backward(const Norm& settings, const float* x, const float* inverse_deviations,
                        float* gradient) {
  const Norm norm = settings;
  const float width = static_cast<float>(norm.width);
  for (Index i = 0; i < norm.rows; ++i, x += norm.width, gradient += norm.width) {
    const auto scaled = [&](Index j, Index n) {
      return load(gradient + j, n) * load(norm.scale + j, n);
    };
    const auto along_x = [&](Index j, Index n) { return scaled(j, n) * load(x + j, n); };
    const float mean = sum_along(norm.width, scaled) / width;
    const float slope = sum_along(norm.width, along_x) / width, inverse = inverse_deviations[i];
    each_vector(norm.width, [&](Index j, Index n) {
      store(gradient + j, fma(load(x + j, n), splat(-slope), scaled(j, n) - mean) * inverse, n);
    });
  }
}

void adam(const Adam& settings, Index size, const float* gradients, float* params, float* means,
          float* squares) {
  const Adam s = settings;
  each_vector(size, [&](Index j, Index n) {
    const Vector g = load(gradients + j, n);
    const Vector mean = fma(splat(s.decay1), load(means + j, n), g * s.rest1);
    const Vector square = fma(splat(s.decay2), load(squares + j, n), g * g * s.rest2);
    const Vector direction = mean * s.correction1 / (sqrt(square * s.correction2) + s.epsilon);
    store(means + j, mean, n);
    store(squares + j, square, n);
    store(params + j, fma(splat(-s.rate), direction, load(params + j, n)), n);
  });
}

void average(float step, Index size, const float* params, float* targets) {
  each_vector(size, [&](Index j, Index n) {
    store(targets + j, fma(splat(step), load(params + j, n), load(targets + j, n) * (1 - step)), n);
  });
}

}  // namespace
}  // namespace trimtab
