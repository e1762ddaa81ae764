// The per-rank program for XLA. The vocabulary writes it, once it is known to be well formed.

#include "dialect/stablehlo/stablehlo.h"
#include "passes/analysis/rank_program.h"
#include "passes/emit/stablehlo.h"

bool as_emit_stablehlo(AsPass *pass, AsText *text) {
  MlirOperation function;
  AsRankProgram rank;
  return as_module_check_fixed(pass->module, "--emit=stablehlo", pass->diag) &&
         as_pass_find_main(pass, &function) && as_rank_program_read(&rank, pass, function) &&
         as_stablehlo_write(pass->module, function, pass->machine, text, pass->diag);
}
