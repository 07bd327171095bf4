// A convolution is the product of patches, one for each output pixel, and the weight. Where it can,
// the product reads the patches from the images. Otherwise those of a few images at a time are
// copied out, and stay in the second-level cache while they go through an ordinary product.
#include "convolution.h"

#include <algorithm>

#include "multiply.h"
#include "processor.h"

namespace trimtab {
namespace {

constexpr Index kMostPatches = 512;  // At a time, unless one image has more.
// The params' gradient is summed in so many parts, whatever the number of threads.
constexpr Index kParts = 16;

void add(const float* from, Index size, float* to) {
  for (Index i = 0; i < size; ++i) to[i] += from[i];
}

class Convolver : Convolution {
 public:
  // Takes x and the params.
  Convolver(const Convolution& convolution, Arrays& given) : Convolution(convolution) {
    require(kernel > 0 && stride > 0 && padding >= 0 && padding < kernel, "a size is wrong");
    require(activation <= Activation::kTanh, "an activation is unknown");
    const Shape x = given.peek("x");
    require(x.size() == 4 && x[3] > 0, "x must be a batch of images");
    images_ = x[0], height_ = x[1], width_ = x[2], channels_ = x[3];
    require(std::min(height_, width_) + 2 * padding >= kernel, "the kernel must fit an image");
    x_ = given.take("x", x);
    const Shape weight = given.peek("a weight");
    require(weight.size() == 2 && weight[1] > 0, "a weight must be a matrix, not empty");
    filters_ = weight[1], depth_ = kernel * kernel * channels_;
    weight_ = given.take("a weight", weight_shape());
    bias_ = given.take("a bias", bias_shape());
    rows_ = (height_ + 2 * padding - kernel) / stride + 1;
    columns_ = (width_ + 2 * padding - kernel) / stride + 1;
    at_once_ = std::max(Index{1}, kMostPatches / pixels());
    const bool fits =
        filters_ % kGatheredUnit == 0 && std::min(pixels(), depth_) >= kLeastGatheredRows;
    if (fits && !padding && !bfloat16) list_offsets();
  }

  Shape x_shape() const { return {images_, height_, width_, channels_}; }
  Shape y_shape() const { return {images_, rows_, columns_, filters_}; }
  Shape weight_shape() const { return {depth_, filters_}; }
  Shape bias_shape() const { return {filters_}; }
  Index work() const { return images_ * pixels() * depth_ * filters_; }

  void forward(Index lane, float* y) const {
    const Matrix w = {weight_[lane], depth_, filters_, filters_};
    over_ranges(images_, 1, work(), [&](Range all) {
      in_pieces(all, [&](Range some) {
        const Output to = {y + some.start * pixels() * filters_, some.size * pixels(), filters_,
                           filters_};
        const Finish finish = {activation, bias_[lane]};
        if (!in_place()) return multiply({patches(lane, some), w, to, finish, bfloat16});
        arithmetic().multiply_gathered(
            {first_of(lane, some), corners_.data(), taps_.data(), w, to});
        arithmetic().finish({to.data, to.rows, filters_, filters_}, finish, to);
      });
    });
  }

  // Gradients that are not wanted are null.
  void backward(Index lane, const float* y, const float* for_y, float* for_x, float* for_weight,
                float* for_bias) const {
    const Index parts = std::min(kParts, images_), size = (depth_ + 1) * filters_;
    std::vector<float> sums(std::size_t(for_weight ? parts * size : 0));
    over_ranges(parts, 1, work(), [&](Range own) {
      for (Index part = own.start; part < own.start + own.size; ++part) {
        in_pieces(share_of(images_, 1, part, parts), [&](Range some) {
          const Matrix delta = before_activation(some, y, for_y);
          if (for_weight) add_to_params(lane, some, delta, sums.data() + part * size);
          if (for_x) to_images(lane, some, delta, for_x);
        });
      }
    });
    if (!for_weight) return;
    std::fill_n(for_weight, depth_ * filters_, 0.0f);
    std::fill_n(for_bias, filters_, 0.0f);
    for (Index part = 0; part < parts; ++part) {
      add(sums.data() + part * size, depth_ * filters_, for_weight);
      add(sums.data() + part * size + depth_ * filters_, filters_, for_bias);
    }
  }

 private:
  Index pixels() const { return rows_ * columns_; }
  Index image_size() const { return height_ * width_ * channels_; }

  bool in_place() const { return !taps_.empty(); }
  const float* first_of(Index lane, Range images) const {
    return x_[lane] + images.start * image_size();
  }

  void list_offsets() {
    for (Index image = 0; image < std::min(at_once_, images_); ++image) {
      for (Index row = 0; row < rows_; ++row) {
        for (Index column = 0; column < columns_; ++column) {
          corners_.push_back(image * image_size() + (row * width_ + column) * stride * channels_);
        }
      }
    }
    for (Index i = 0; i < kernel; ++i) {
      for (Index j = 0; j < kernel * channels_; ++j) taps_.push_back(i * width_ * channels_ + j);
    }
  }

  template <typename Body>
  void in_pieces(Range images, const Body& body) const {
    for (Index done = 0; done < images.size; done += at_once_) {
      body(Range{images.start + done, std::min(at_once_, images.size - done)});
    }
  }

  // Calls body(place in the images, place in their patches, size) for each row of each patch, as
  // far as it lies inside its image.
  template <typename Body>
  void over_patch_rows(Range images, const Body& body) const {
    Index patch = 0;
    for (Index image = images.start; image < images.start + images.size; ++image) {
      for (Index top = -padding; top < rows_ * stride - padding; top += stride) {
        const Index first = std::max(Index{0}, -top), last = std::min(kernel, height_ - top);
        for (Index left = -padding; left < columns_ * stride - padding; left += stride, ++patch) {
          const Index from = std::max(Index{0}, -left), to = std::min(kernel, width_ - left);
          for (Index i = first; i < last; ++i) {
            body(image * image_size() + ((top + i) * width_ + left + from) * channels_,
                 patch * depth_ + (i * kernel + from) * channels_, (to - from) * channels_);
          }
        }
      }
    }
  }

  Matrix patches(Index lane, Range images) const {
    const Index count = images.size * pixels();
    float* data = borrow<float>(Use::kJoined, count * depth_);
    if (padding) std::fill_n(data, count * depth_, 0.0f);
    over_patch_rows(images, [x = x_[lane], data](Index from, Index to, Index size) {
      std::copy_n(x + from, size, data + to);
    });
    return {data, count, depth_, depth_};
  }

  Matrix before_activation(Range images, const float* y, const float* for_y) const {
    const Index count = images.size * pixels(), size = count * filters_;
    const Index at = images.start * pixels() * filters_;
    float* delta = borrow<float>(Use::kLayers, size);
    arithmetic().finish({for_y + at, 1, size, size}, {activation, nullptr, y + at},
                        {delta, 1, size, size});
    return {delta, count, filters_, filters_};
  }

  // `sums` holds the weight's gradient, and then the bias's.
  void add_to_params(Index lane, Range images, const Matrix& delta, float* sums) const {
    float* own = borrow<float>(Use::kOuter, (depth_ + 1) * filters_);
    const Output to = {own, depth_, filters_, filters_};
    if (in_place()) {
      const float* x = first_of(lane, images);
      arithmetic().multiply_gathered({x, taps_.data(), corners_.data(), delta, to});
    } else {
      const Matrix x = patches(lane, images);
      multiply_either_way({{x.data, x.columns, x.rows, x.stride, true}, delta, to, {}, bfloat16});
    }
    arithmetic().sum_rows(delta, nullptr, own + depth_ * filters_);
    add(own, (depth_ + 1) * filters_, sums);
  }

  void to_images(Index lane, Range images, const Matrix& delta, float* for_x) const {
    float* for_patches = borrow<float>(Use::kJoined, delta.rows * depth_);
    const Matrix transposed = {weight_[lane], filters_, depth_, filters_, true};
    multiply({delta, transposed, {for_patches, delta.rows, depth_, depth_}, {}, bfloat16});
    std::fill_n(for_x + images.start * image_size(), images.size * image_size(), 0.0f);
    over_patch_rows(images, [&](Index to, Index from, Index size) {
      add(for_patches + from, size, for_x + to);
    });
  }

  Lanes x_, weight_, bias_;
  Index images_, height_, width_, channels_;
  Index rows_, columns_, filters_;
  Index depth_, at_once_;  // The numbers in a patch, and the images in a piece.
  // The offsets of each patch from a piece's start, and of each number from its patch's corner.
  std::vector<Index> corners_, taps_;
};

}  // namespace

void convolve(const Convolution& convolution, const std::vector<Array>& arguments,
              const std::vector<Array>& results) {
  const Shape lanes = lanes_of(arguments, 4);
  Arrays given(arguments, lanes), wanted(results, lanes);
  const Convolver convolver(convolution, given);
  const Lanes y = wanted.take("the outputs", convolver.y_shape());
  given.finish();
  wanted.finish();
  over_lanes(size_of(lanes), convolver.work(),
             [&](Index lane) { convolver.forward(lane, y[lane]); });
}

void convolve_backward(const Convolution& convolution, bool for_x, bool for_params,
                       const std::vector<Array>& arguments, const std::vector<Array>& results) {
  const Shape lanes = lanes_of(arguments, 4);
  Arrays given(arguments, lanes), wanted(results, lanes);
  const Convolver convolver(convolution, given);
  const Lanes y = given.take("the outputs", convolver.y_shape());
  const Lanes for_y = given.take("the gradient", convolver.y_shape());
  Lanes x, weight, bias;
  if (for_x) x = wanted.take("the gradient for x", convolver.x_shape());
  if (for_params) {
    weight = wanted.take("the gradient for a weight", convolver.weight_shape());
    bias = wanted.take("the gradient for a bias", convolver.bias_shape());
  }
  given.finish();
  wanted.finish();
  over_lanes(size_of(lanes), convolver.work(), [&](Index lane) {
    convolver.backward(lane, y[lane], for_y[lane], x[lane], weight[lane], bias[lane]);
  });
}

}  // namespace trimtab
