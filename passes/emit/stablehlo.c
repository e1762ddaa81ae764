// The per-rank program for XLA. The vocabulary writes it, once it is known to be well formed.

#include "dialect/stablehlo/stablehlo.h"
#include "passes/analysis/rank_program.h"
#include "passes/emit/stablehlo.h"

bool as_emit_stablehlo(AsPass *pass, AsText *text) {
  MlirOperation function;
  AsRankProgram rank;
  if (pass->machine->sizes.example.count > 0) {
    as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                  "--emit=stablehlo cannot take sizes that vary");
    as_diag_hint(pass->diag, "plan with --sizes fixed, for a program of the example's sizes alone");
    return false;
  }
  if (pass->machine->mesh.pipeline)
    return as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                         "--emit=stablehlo cannot take a pipeline");
  return as_pass_find_main(pass, &function) && as_rank_program_read(&rank, pass, function) &&
         as_stablehlo_write(pass->module, function, pass->machine, text, pass->diag);
}
