// Steps that change many arrays in one call. A result may be the same memory as its argument.
//
// Both functions throw std::invalid_argument, before any write, if an array does not fit.
#pragma once

#include <vector>

#include "arrays.h"

namespace trimtab {

// From the rate [], the step's number [] and each array's gradient, params, mean and mean square,
// to each array's last three.
void adam(double decay1, double decay2, double epsilon, const std::vector<Array>& arguments,
          const std::vector<Array>& results);

// From the step [] and each array's params and target, to target + step (params - target).
void average(const std::vector<Array>& arguments, const std::vector<Array>& results);

}  // namespace trimtab
