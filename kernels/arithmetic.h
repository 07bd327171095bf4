// The work that is compiled once for each instruction set. Each function runs on the calling
// thread and trusts its arguments.
//
// Every sum adds its terms in an order that depends on the shapes alone. So the vector width, the
// number of threads and the skipping of zeros change no bit of a result.
#pragma once

#include <cstddef>
#include <cstdint>

namespace trimtab {

using Index = std::ptrdiff_t;

enum class Activation : std::uint8_t { kNone, kRelu, kTanh };

// Element (i, j) is data[i * stride + j], or data[j * stride + i] if transposed.
template <typename Float>
struct View {
  Float* data;
  Index rows, columns, stride;
  bool transposed = false;
};
using Matrix = View<const float>;
using Output = View<float>;

// What is done to sums before they are stored: activation(sums + bias) or, given the `outputs`
// of a forward pass, sums times the activation's slope there.
struct Finish {
  Activation activation = Activation::kNone;
  const float* bias = nullptr;
  const float* outputs = nullptr;  // Laid out like the result.
};

// For the part of a result that starts in this column, and this many numbers from its start.
static inline Finish shifted(const Finish& whole, Index column, Index offset) {
  return {whole.activation, whole.bias ? whole.bias + column : nullptr,
          whole.outputs ? whole.outputs + offset : nullptr};
}

// The matrix whose element (i, j) is rows[i] columns[j]. If they are null, zero.
struct Outer {
  const float *rows = nullptr, *columns = nullptr;
};

// c = finish(start + a b). A transposed c takes no finish.
struct Product {
  Matrix a, b;
  Output c;
  Finish finish = {};
  bool bfloat16 = false;
  Outer start = {};
};

// c = a b in float32, where a's element (i, k) is a[row_offsets[i] + column_offsets[k]]. The
// offsets rise, nothing is transposed, and c has at least kLeastGatheredRows rows and a multiple of
// kGatheredUnit columns.
struct Gathered {
  const float* a;
  const Index *row_offsets, *column_offsets;
  Matrix b;
  Output c;
};
constexpr Index kLeastGatheredRows = 8, kGatheredUnit = 16;

// Layer norm over `rows` consecutive rows, and the activation after it.
struct Norm {
  Index rows, width;
  const float *scale, *bias;
  float epsilon;
  Activation activation;
};

struct Adam {
  float rate, decay1, decay2, epsilon;
  float rest1, rest2;              // 1 - decay
  float correction1, correction2;  // 1 / (1 - decay^steps)
};

struct Arithmetic {
  const char* name;
  // The share of non-zeros in a sample of the matrix's rows.
  float (*density)(const Matrix&);
  // The time that skipping zeros takes at a density of a, as a share of the dense time.
  float (*skipping_cost)(const Product&, float density);
  void (*multiply)(const Product&, bool skip_zeros, float density);
  void (*multiply_gathered)(const Gathered&);
  // sums = a b + bias, for a single column b whose numbers lie side by side.
  void (*multiply_column)(const Matrix& a, const float* b, float bias, float* sums);
  void (*finish)(const Matrix& sums, const Finish&, const Output&);
  // For the outputs y of a ReLU, usual[j] is weights[j] if most of column j is active, or else 0.
  // Returns the share of y by which its non-zeros outnumber the exceptions to that.
  float (*find_usual)(const Matrix& y, const float* weights, float* usual);
  // to(i, j) = outer(i, j) where y(i, j) is active, less outer.rows[i] usual[j] everywhere.
  void (*unusual_slopes)(const Matrix& y, const Outer&, const float* usual, float* to);
  // Where exceptions cancel the usual part of a weight's gradient, rounding leaves a residue, which
  // Adam would scale up to a full step. This makes it zero. `sizes` is room for x's columns.
  void (*clear_residues)(const Matrix& x, const Outer& usual, float* sizes, const Output& gradient);
  // Sums over rows of a or, with `factors` of the same layout, of their products.
  void (*sum_rows)(const Matrix& a, const float* factors, float* sums);
  // Standardises x in place, and keeps each row's 1 / standard deviation unless given null.
  // The outputs may replace x.
  void (*normalize)(const Norm&, float* x, float* inverse_deviations, float* outputs);
  // Turns the gradient before the activation into the one before the layer norm, in place.
  void (*normalize_backward)(const Norm&, const float* x, const float* inverse_deviations,
                             float* gradient);
  void (*adam)(const Adam&, Index size, const float* gradients, float* params, float* means,
               float* squares);
  void (*average)(float step, Index size, const float* params, float* targets);
};

// Memory of the calling thread, aligned to a cache line. It lasts until the thread's next request
// for the same use.
enum class Use {
  kLeft,
  kRight,
  kTransposed,
  kValues,
  kPlaces,
  kEnds,
  kSums,
  kLayers,
  kJoined,
  kOuter,
  kCount
};
void* scratch(Use, Index bytes);

template <typename T>
static inline T* borrow(Use use, Index count) {
  return static_cast<T*>(scratch(use, count * Index{sizeof(T)}));
}

}  // namespace trimtab
