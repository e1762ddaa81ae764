// The importer's outline. The archive's JSON becomes a small graph of our own, where writes and
// dead nodes are cheap to remove. MLIR is built last, from input that is known to be good.

#include "passes/import/import.h"

#include "passes/import/program.h"

MlirModule as_aten_import(MlirContext context, const void *archive, size_t bytes, const char *path,
                          AsDiag *diag) {
  AsPt2Program p = {.diag = diag, .path = path};
  MlirModule module = {NULL};

  bool ok = as_pt2_read_archive(&p, archive, bytes) && as_pt2_read_graph(&p) &&
            as_pt2_read_signature(&p) && as_pt2_remove_writes(&p);
  if (ok)
    as_pt2_remove_dead_nodes(&p);
  if (ok && as_pt2_remove_strided_views(&p) && as_pt2_mark_dynamic_nodes(&p)) {
    as_pt2_settle_sizes(&p);
    module = as_pt2_build_module(&p, context);
    if (p.examples.count > 0 && p.fixed_since)
      as_diag_warning(diag, path, "the program is only for the sizes of its example, since %s",
                      p.fixed_since);
  }

  as_arena_release(&p.arena);
  return module;
}
