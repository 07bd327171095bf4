#include "processor.h"

#include <atomic>

#if defined(TRIMTAB_HAS_neon_bf16)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace trimtab {

extern const Arithmetic avx512_bf16, avx512, avx2, neon_bf16, neon, emulated;

namespace {

std::atomic<const Arithmetic*> chosen = nullptr;

std::vector<const Arithmetic*> detect() {
  std::vector<const Arithmetic*> sets;
#if defined(TRIMTAB_HAS_avx512_bf16)
  if (__builtin_cpu_supports("avx512bf16")) sets.push_back(&avx512_bf16);
#endif
#if defined(TRIMTAB_HAS_avx512)
  if (__builtin_cpu_supports("avx512f")) sets.push_back(&avx512);
#endif
#if defined(TRIMTAB_HAS_avx2)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&avx2);
#endif
#if defined(TRIMTAB_HAS_neon_bf16)
  if (getauxval(AT_HWCAP2) & HWCAP2_BF16) sets.push_back(&neon_bf16);
#endif
#if defined(TRIMTAB_HAS_neon)
  sets.push_back(&neon);
#endif
#if defined(TRIMTAB_HAS_emulated)
  sets.push_back(&emulated);
#endif
  return sets;
}

}  // namespace

const std::vector<const Arithmetic*>& instruction_sets() {
  static const std::vector<const Arithmetic*> sets = detect();
  return sets;
}

const Arithmetic& arithmetic() {
  const Arithmetic* set = chosen.load(std::memory_order_relaxed);
  return *(set ? set : instruction_sets().at(0));
}

bool choose_instruction_set(std::string_view name) {
  for (const Arithmetic* set : instruction_sets()) {
    if (set->name == name) {
      chosen = set;
      return true;
    }
  }
  return false;
}

}  // namespace trimtab
