// Compiled once for each instruction set, with TRIMTAB_SET as its name.
#include "gathered.h"
#include "product.h"

#define TRIMTAB_QUOTED(name) #name
#define TRIMTAB_TEXT(name) TRIMTAB_QUOTED(name)

namespace trimtab {

extern const Arithmetic TRIMTAB_SET;
const Arithmetic TRIMTAB_SET = {
    TRIMTAB_TEXT(TRIMTAB_SET),
    density,
    skipping_cost,
    multiply,
    multiply_gathered,
    multiply_column,
    finish,
    find_usual,
    unusual_slopes,
    clear_residues,
    sum_rows,
    normalize,
    normalize_backward,
    adam,
    average,
};

}  // namespace trimtab
