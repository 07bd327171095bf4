#include "steps.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "processor.h"

namespace trimtab {
namespace {

// An array that a step reads, and the kChanged ones of its shape that it changes.
template <std::size_t kChanged>
struct Group {
  Lanes read;
  std::array<Lanes, kChanged> before, after;
};

// Calls step(lane, size, read, changed) for pieces that cover all the remaining arrays.
template <std::size_t kChanged, typename Step>
void over_pieces(Arrays& given, Arrays& wanted, Index lanes, Index work_each, const Step& step) {
  std::vector<Group<kChanged>> groups;
  Index size = 0;
  while (!given.empty()) {
    const Shape shape = given.peek("an array");
    Group<kChanged>& group = groups.emplace_back();
    group.read = given.take("an array", shape);
    for (Lanes& one : group.before) one = given.take("an array to change", shape);
    for (Lanes& one : group.after) one = wanted.take("a result", shape);
    size += group.read.size;
  }
  wanted.finish();
  over_lanes(lanes, work_each * size, [&](Index lane) {
    // As one long array, so that a thread which took a whole network also takes its step.
    over_ranges(size, 16, work_each * size, [&](Range whole) {
      for (const Group<kChanged>& group : groups) {
        const Index start = std::max<Index>(whole.start, 0);
        const Range range = {start, std::min(whole.start + whole.size, group.read.size) - start};
        whole.start -= group.read.size;
        if (range.size <= 0) continue;
        std::array<float*, kChanged> changed;
        for (std::size_t i = 0; i < kChanged; ++i) {
          const float* before = group.before[i][lane] + range.start;
          changed[i] = group.after[i][lane] + range.start;
          if (changed[i] != before) std::copy_n(before, range.size, changed[i]);
        }
        step(lane, range.size, group.read[lane] + range.start, changed);
      }
    });
  });
}

}  // namespace

void adam(double decay1, double decay2, double epsilon, const std::vector<Array>& arguments,
          const std::vector<Array>& results) {
  const Shape lanes = lanes_of(arguments, 0);
  Arrays given(arguments, lanes), wanted(results, lanes);
  const Lanes rate = given.take("the rate", {}), count = given.take("the count", {});
  std::vector<Adam> settings;
  for (Index lane = 0; lane < size_of(lanes); ++lane) {
    const auto correction = [&](double decay) {
      return float(1 / (1 - std::pow(decay, double{*count[lane]})));
    };
    settings.push_back({*rate[lane], float(decay1), float(decay2), float(epsilon),
                        float(1 - decay1), float(1 - decay2), correction(decay1),
                        correction(decay2)});
  }
  over_pieces<3>(given, wanted, size_of(lanes), 24,
                 [&](Index lane, Index size, const float* gradients, const auto& to) {
                   arithmetic().adam(settings[std::size_t(lane)], size, gradients, to[0], to[1],
                                     to[2]);
                 });
}

void average(const std::vector<Array>& arguments, const std::vector<Array>& results) {
  const Shape lanes = lanes_of(arguments, 0);
  Arrays given(arguments, lanes), wanted(results, lanes);
  const Lanes step = given.take("the step", {});
  over_pieces<1>(given, wanted, size_of(lanes), 8,
                 [&](Index lane, Index size, const float* params, const auto& to) {
                   arithmetic().average(*step[lane], size, params, to[0]);
                 });
}

}  // namespace trimtab
