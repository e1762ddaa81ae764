// Matches each glob against the names of arguments, modules and ops, and notes the answer.

#include "passes/explain/explain.h"

#include "lib/support/glob.h"
#include "lib/support/units.h"
#include "passes/explain/query.h"

#include <stdlib.h>
#include <string.h>

enum { NEAR_NAMES = 4 };

typedef struct {
  AsExplaining *explaining;
  AsArena *arena; // of the pass
  struct AsGlobState *state;
} Matching;

AsExplaining as_explaining_begin(AsPass *pass) {
  MlirAttribute list = as_op_get(pass->module, AS_SETTING_EXPLAIN);
  AsExplaining explaining = {as_attribute_count(list)};
  explaining.globs = AS_NEW(&pass->arena, struct AsGlobState, explaining.count);
  for (int i = 0; i < explaining.count; i++) {
    const char *glob = as_attribute_string(mlirArrayAttrGetElement(list, i), &pass->arena);
    explaining.globs[i].glob = glob ? glob : "";
  }
  return explaining;
}

static bool matches(Matching *m, const char *name, size_t length) {
  const AsMapEntry *entry = as_map_insert(&m->explaining->names, m->arena, name, length, NULL);
  bool matched = as_glob_match(m->state->glob, entry->key);
  m->state->matched |= matched;
  return matched;
}

// Whether the glob names a module around `path`, the root included.
static bool matches_outside(Matching *m, const char *path) {
  bool matched = matches(m, path, 0);
  for (const char *dot = path; !matched && (dot = strchr(dot, '.')); dot++)
    matched = matches(m, path, (size_t)(dot - path));
  return matched;
}

static bool match_argument(Matching *m, const AsSlot *slot) {
  for (int n = 0; n < slot->names.count; n++) {
    const char *name = slot->names.items[n];
    if (matches(m, name, strlen(name)) || matches_outside(m, name))
      return true;
  }
  return false;
}

static AsAsked match_op(Matching *m, const AsQuery *q, int index) {
  const char *module = as_name_unescape(q->names.ops[index].module, q->arena);
  if (matches(m, module, strlen(module)) || matches_outside(m, module))
    return AS_ASKED_BY_MODULE;
  MlirOperation op = q->function->ops[index].op;
  MlirLocation location = mlirOperationGetLocation(op);
  const char *plain = as_ref_copy(as_op_name(op), q->arena);
  const char *numbered = as_name_unescape(q->names.ops[index].name, q->arena);
  const char *names[] = {
      plain, numbered, as_arena_format(q->arena, "%s/%s", module, plain),
      as_arena_format(q->arena, "%s/%s", module, numbered),
      mlirLocationIsAName(location)
          ? as_ref_copy(mlirIdentifierStr(mlirLocationNameGetName(location)), q->arena)
          : plain};
  for (int i = 0; i < AS_COUNT(names); i++)
    if (matches(m, names[i], strlen(names[i])))
      return AS_ASKED_BY_NAME;
  return AS_UNASKED;
}

static void answer(AsQuery *q, Matching *m) {
  const AsGraph *graph = &q->function->graph;
  bool asked = false;
  for (int i = 0; i < graph->argument_count; i++)
    asked |= q->arguments[i] = match_argument(m, &q->function->signature.slots[AS_ARGUMENT][i]);
  for (int i = 0; i < graph->op_count; i++)
    asked |= (q->ops[i] = match_op(m, q, i)) != AS_UNASKED;
  if (!asked)
    return;
  as_text_print(&q->text, "'%s' on %s, in a plan with a step of %.6g s and a peak of %s of %s",
                m->state->glob, as_mesh_format(&graph->machine->mesh, q->arena),
                q->plan->step_seconds, as_bytes_format(q->plan->memory.peak_bytes, q->arena),
                as_bytes_format(q->pass->limit_bytes, q->arena));
  as_query_write_subjects(q);
  as_query_write_collectives(q);
  as_diag_note(q->pass->diag, "--explain", "%s\n", q->text.data);
  as_text_release(&q->text);
}

void as_explaining_answer(AsExplaining *explaining, AsPass *pass, AsFunction *function,
                          const AsPlan *plan, const AsPlanOptions *options, bool saved) {
  for (int i = 0; i < explaining->count; i++) {
    AsArena arena = {0};
    AsQuery q = {pass,
                 &arena,
                 function,
                 plan,
                 saved             ? "the plan file"
                 : options->random ? "the random plan"
                                   : NULL,
                 {options->overlap, options->time_limit_seconds, options->reserve_bytes,
                  .may_recompute = options->may_recompute},
                 as_names_create(function, &arena),
                 AS_NEW(&arena, bool, function->graph.argument_count),
                 AS_NEW(&arena, AsAsked, function->graph.op_count)};
    answer(&q, &(Matching){explaining, &pass->arena, &explaining->globs[i]});
    as_arena_release(&arena);
  }
}

typedef struct {
  const char *name;
  int distance;
} Near;

static int compare_near(const void *left, const void *right) {
  const Near *a = left, *b = right;
  return a->distance != b->distance ? a->distance - b->distance : strcmp(a->name, b->name);
}

static bool report_unmatched(const AsExplaining *explaining, AsPass *pass, const char *glob) {
  AsArena *arena = &pass->arena;
  as_diag_error(pass->diag, as_op_place(pass->module, arena),
                "--explain '%s' matches no parameter, input, module or op", glob);
  Near *near = AS_NEW(arena, Near, explaining->names.count);
  int count = 0;
  for (size_t i = 0; i < explaining->names.capacity; i++) {
    const char *name = explaining->names.entries[i].key;
    if (name && *name)
      near[count++] = (Near){name, as_glob_distance(glob, name)};
  }
  qsort(near, (size_t)count, sizeof *near, compare_near);
  const char *list = "";
  for (int i = 0; i < AS_MIN(count, NEAR_NAMES); i++)
    list = as_arena_format(arena, "%s%s'%s'", list, i ? ", " : "", near[i].name);
  if (count > 0)
    as_diag_hint(pass->diag, "the nearest names are %s; '*' matches any text", list);
  return false;
}

bool as_explaining_end(const AsExplaining *explaining, AsPass *pass) {
  for (int i = 0; i < explaining->count; i++)
    if (!explaining->globs[i].matched)
      return report_unmatched(explaining, pass, explaining->globs[i].glob);
  return true;
}
