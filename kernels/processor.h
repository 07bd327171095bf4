// Picks among the instruction sets that were compiled and that this processor has.
#pragma once

#include <string_view>
#include <vector>

#include "arithmetic.h"

namespace trimtab {

// The best comes first. An x86 processor from before AVX2 has none.
const std::vector<const Arithmetic*>& instruction_sets();

// The best one, unless another was chosen.
const Arithmetic& arithmetic();
bool choose_instruction_set(std::string_view name);

}  // namespace trimtab
