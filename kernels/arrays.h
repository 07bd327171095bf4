// The arrays of one call, which are handed out in order and only at the expected shape.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

#include "arithmetic.h"
#include "threads.h"

namespace trimtab {

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

// An update passes hundreds of arrays, so their shapes stay off the heap.
class Shape {
 public:
  Shape(std::initializer_list<Index> sides) : Shape(sides.begin(), sides.end()) {}
  template <typename Side>
  Shape(const Side* first, const Side* last) : size_(std::size_t(last - first)) {
    require(size_ <= std::size(sides_), "an array has more than eight axes");
    std::copy(first, last, sides_);
  }

  std::size_t size() const { return size_; }
  const Index* begin() const { return sides_; }
  const Index* end() const { return sides_ + size_; }
  Index operator[](std::size_t axis) const { return sides_[axis]; }

 private:
  Index sides_[8] = {};
  std::size_t size_;
};

struct Array {
  float* data;
  Shape shape;
};

// Under `vmap` every array starts with the same further axes. A lane is one place along those.
struct Lanes {
  float* data = nullptr;
  Index size = 0;  // Of one lane.

  float* operator[](Index lane) const { return data ? data + lane * size : nullptr; }
};

inline Index size_of(const Shape& shape) {
  Index size = 1;
  for (Index side : shape) size *= side;
  return size;
}

class Arrays {
 public:
  Arrays(const std::vector<Array>& arrays, const Shape& lanes) : arrays_(arrays), lanes_(lanes) {}

  // The next array's shape within a lane.
  Shape peek(const char* name) const {
    if (next_ == arrays_.size()) throw std::invalid_argument(std::string(name) + " is missing");
    const Shape& shape = arrays_[next_].shape;
    if (shape.size() < lanes_.size() || !std::equal(lanes_.begin(), lanes_.end(), shape.begin())) {
      throw std::invalid_argument(std::string(name) + " has shape " + text(shape) +
                                  "; it must start with " + text(lanes_));
    }
    return {shape.begin() + Index(lanes_.size()), shape.end()};
  }

  Lanes take(const char* name, const Shape& expected) {
    const Shape shape = peek(name);
    if (!std::equal(shape.begin(), shape.end(), expected.begin(), expected.end())) {
      throw std::invalid_argument(std::string(name) + " has shape " + text(shape) +
                                  "; it must be " + text(expected));
    }
    return {arrays_[next_++].data, size_of(expected)};
  }

  bool empty() const { return next_ == arrays_.size(); }
  void finish() const { require(empty(), "there are too many arrays"); }

 private:
  static std::string text(const Shape& shape) {
    std::string sides;
    for (Index side : shape) sides += (sides.empty() ? "" : ", ") + std::to_string(side);
    return "[" + sides + "]";
  }

  const std::vector<Array>& arrays_;
  Shape lanes_;
  std::size_t next_ = 0;
};

// The axes of the first array before its own `rank` ones.
inline Shape lanes_of(const std::vector<Array>& arrays, std::size_t rank) {
  require(!arrays.empty() && arrays[0].shape.size() >= rank, "the first array has too few axes");
  return {arrays[0].shape.begin(), arrays[0].shape.end() - Index(rank)};
}

// Threads take whole lanes if there are enough. Otherwise they share the work within each.
template <typename Body>
void over_lanes(Index lanes, Index work, const Body& body) {
  over_ranges(lanes, 1, lanes >= shares_for(lanes * work) ? lanes * work : 0, [&](Range range) {
    for (Index lane = range.start; lane < range.start + range.size; ++lane) body(lane);
  });
}

}  // namespace trimtab
