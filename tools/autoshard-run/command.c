// Rank 0 runs the unsharded function once, and sends its results to all. Each rank then checks its
// own shard or replica of each result, so that no replica can hide behind another.

#include "tools/autoshard-run/command.h"

#include "passes/pipeline/sizes/fix.h"
#include "tools/autoshard-run/compare.h"
#include "tools/autoshard-run/lower.h"
#include "tools/autoshard-run/npy.h"
#include "tools/autoshard-run/outputs.h"
#include "tools/autoshard-run/run_sizes.h"
#include "tools/autoshard-run/runtime/collective.h"
#include "tools/autoshard-run/runtime/element.h"
#include "tools/autoshard-run/seeding.h"
#include "tools/autoshard-run/trial.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// What all plans share at one set of sizes.
typedef struct {
  AsSeeding seeding;
  AsExpected *expected;
} Case;

typedef struct {
  const AsCommand *command;
  AsDiag *diag;
  AsArena arena;
  const char **paths[2]; // of each argument and result, by AsSide; NULL if it has no file
  AsRunSizesList sizes;
  Case *cases, *current;       // one for each of those
  AS_LIST(AsOutputFile) files; // on rank 0
} Run;

static bool agree(const Run *r, bool ok) {
  return as_world_agree(&r->command->world, ok, r->diag);
}

static bool misuse(const Run *r) {
  r->diag->status = AS_BAD_USAGE;
  return false;
}

// The slot that "NAME=FILE" names, or AS_NONE.
static int find_named(const AsSignature *signature, AsSide side, const char *word,
                      const char **path) {
  for (int i = 0; i < signature->counts[side]; i++) {
    const AsSlot *slot = &signature->slots[side][i];
    for (int n = 0; n < slot->names.count; n++) {
      size_t length = strlen(slot->names.items[n]);
      if (strncmp(word, slot->names.items[n], length) == 0 && word[length] == '=') {
        *path = word + length + 1;
        return i;
      }
    }
  }
  return AS_NONE;
}

static bool assign_files(Run *r, const AsSignature *signature, AsSide side,
                         const char *const *words, int word_count) {
  const char *option = side == AS_ARGUMENT ? "--input" : "--output";
  int count = signature->counts[side];
  const char **paths = r->paths[side] = AS_NEW(&r->arena, const char *, count);
  for (int w = 0, next = 0; w < word_count; w++) {
    const char *path = words[w];
    int i = find_named(signature, side, words[w], &path);
    while (i == AS_NONE && next < count && paths[next])
      next++;
    i = i == AS_NONE ? next : i;
    if (i == count || paths[i]) {
      as_diag_error(r->diag, option, "no %s is left for '%s'; the function has %d",
                    side == AS_ARGUMENT ? "argument" : "result", words[w], count);
      return misuse(r);
    }
    paths[i] = path;
  }
  // Numbers that are made up must not pass for the user's own.
  for (int i = 0; side == AS_ARGUMENT && word_count > 0 && !r->command->verify && i < count; i++)
    if (!paths[i]) {
      as_diag_error(r->diag, option, "'%s' has no file", signature->slots[side][i].names.items[0]);
      as_diag_hint(r->diag, "give every argument a file, or none to have them all seeded");
      return misuse(r);
    }
  return true;
}

static bool check_outputs(const Run *r, const AsSignature *signature) {
  const Strings *others = r->command->files_read;
  int count = signature->counts[AS_ARGUMENT];
  for (int out = 0; out < signature->counts[AS_RESULT]; out++)
    for (int i = 0; r->paths[AS_RESULT][out] && i < count + others->count; i++) {
      const char *input = i < count ? r->paths[AS_ARGUMENT][i] : others->items[i - count];
      if (input && !file_check_distinct(r->paths[AS_RESULT][out], input, r->diag))
        return false;
    }
  return true;
}

// The sizes that vary come last. Returns NULL after an error.
static char **make_arguments(const Run *r, const AsTrial *t, const AsPart *parts, AsArena *arena) {
  int count = t->signature.counts[AS_ARGUMENT];
  char **arguments = AS_NEW(arena, char *, count + t->sizes.example.count);
  for (int i = 0; i < t->sizes.example.count; i++)
    arguments[count + i] = (char *)&t->sizes.example.items[i].value;
  for (int i = 0; i < count; i++) {
    const char *path = r->paths[AS_ARGUMENT][i];
    const char *name = t->signature.slots[AS_ARGUMENT][i].names.items[0];
    arguments[i] = AS_NEW(arena, char, as_shape_bytes(&parts[i].shape));
    if (!path)
      as_seeding_fill(&r->current->seeding, i, &parts[i], arguments[i]);
    else if (!as_npy_read(path, &parts[i], arguments[i], as_arena_format(arena, "'%s'", name),
                          r->diag))
      return NULL;
  }
  return arguments;
}

// The slot's layout with its partial axes replicated.
static int reduced_layout(const AsSlot *slot) {
  const AsLayout *layout = as_layouts_get(slot->layouts, slot->layout);
  AsLayoutKey key = layout->key;
  for (AsAxes axes = layout->partial; axes; axes &= axes - 1)
    key.entries[__builtin_ctz(axes)] = 0;
  return as_layouts_number_of_key(slot->layouts, key);
}

static bool has_nan(const AsNativeProgram *program) {
  bool any = false;
  for (int i = 0; i < program->entry.counts[AS_RESULT]; i++)
    any |=
        as_compare_expect(&program->entry.shapes[AS_RESULT][i], program->results[i], 0).nan_count;
  return any;
}

static bool find_reference(const Run *r, const AsTrial *t, MlirOperation module,
                           MlirOperation *function) {
  AS_EACH_OP(op, as_op_body(module)) {
    if (!as_op_is_function(op) ||
        !as_ref_is(mlirStringAttrGetValue(as_op_get(op, "sym_name")), t->name))
      continue;
    *function = op;
    if (as_op_has(op, AS_ATTR_PER_RANK)) {
      as_diag_error(r->diag, as_op_place(op, &r->diag->arena),
                    "--verify needs the unsharded function, and this is a per-rank program");
      as_diag_hint(r->diag, "name the model with --reference");
      return misuse(r);
    }
    if (as_function_is_straight(op) &&
        as_function_count(op, AS_ARGUMENT) == t->signature.counts[AS_ARGUMENT] &&
        as_function_count(op, AS_RESULT) == t->signature.counts[AS_RESULT])
      return true;
  }
  return as_diag_error(r->diag, "--reference", "it has no function @%s of the same type", t->name);
}

// Runs the model as it was read, so that no rewriting of autoshard's is taken on trust.
static bool run_reference(Run *r, AsTrial *t, MlirOperation source, char **results) {
  AsPass pass = {mlirOperationClone(source), t->pass.context, r->command->host, r->diag,
                 .machine = t->pass.machine};
  AsNativeProgram program = {&pass, {.varies = t->program.entry.varies}};
  AsPart *parts = AS_NEW(&pass.arena, AsPart, t->signature.counts[AS_ARGUMENT]);
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    int count = program.entry.counts[side] = t->signature.counts[side];
    program.entry.shapes[side] = AS_NEW(&pass.arena, AsShape, count);
    for (int i = 0; i < count; i++)
      program.entry.shapes[side][i] = t->parts[side][i].within;
  }
  for (int i = 0; i < t->signature.counts[AS_ARGUMENT]; i++)
    parts[i] = as_part_held(&t->parts[AS_ARGUMENT][i].within, &(AsPlacement){0},
                            &pass.machine->mesh, NULL, &pass.arena);

  MlirOperation function = {NULL};
  as_module_erase_formulas(pass.module);
  bool ok = find_reference(r, t, pass.module, &function) &&
            as_native_program_compile(&program, function, (int)r->command->opt_level);
  program.results = results;
  for (int attempt = 0; ok && attempt < 2 && (attempt == 0 || has_nan(&program)); attempt++) {
    AsArena arena = {0};
    r->current->seeding.positive = attempt > 0;
    char **arguments = make_arguments(r, t, parts, &arena);
    ok = arguments;
    if (ok)
      as_native_program_run(&program, arguments);
    as_arena_release(&arena);
  }
  as_native_program_release(&program);
  mlirOperationDestroy(pass.module);
  as_pass_end(&pass);
  return ok;
}

// NaN agrees with NaN, whatever went wrong before it.
static bool check_meaningful(const Run *r, const AsSlot *slot, const AsShape *shape,
                             const AsExpected *expected) {
  const char *place = as_location_text(slot->location, &r->diag->arena);
  if (expected->nan_count == 0)
    return true;
  bool some_left =
      expected->nan_count < as_shape_elements(shape) * as_dtype_real_count(shape->dtype);
  as_diag_report(r->diag, some_left ? AS_WARNING : AS_ERROR, place,
                 "%s of '%s' is NaN without sharding, so it cannot be checked",
                 some_left ? "part" : "all", slot->names.items[0]);
  as_diag_hint(r->diag, "give inputs that suit the model with --input");
  return some_left;
}

static bool expect_results(Run *r, AsTrial *t, MlirOperation source) {
  int count = t->signature.counts[AS_RESULT];
  char **results = AS_NEW(&r->arena, char *, count);
  for (int i = 0; i < count; i++)
    results[i] = AS_NEW(&r->arena, char, as_shape_bytes(&t->parts[AS_RESULT][i].within));
  bool is_first = r->command->world.rank == 0;
  if (!agree(r, !is_first || run_reference(r, t, source, results)))
    return false;
  double precision = as_world_max(is_first ? as_compare_precision(source) : 0);
  r->current->expected = AS_NEW(&r->arena, AsExpected, count);
  bool ok = true;
  for (int i = 0; i < count; i++) {
    const AsShape *shape = &t->parts[AS_RESULT][i].within;
    as_world_share(results[i], as_shape_bytes(shape));
    r->current->expected[i] = as_compare_expect(shape, results[i], precision);
    ok &= check_meaningful(r, &t->signature.slots[AS_RESULT][i], shape, &r->current->expected[i]);
  }
  return agree(r, ok);
}

static bool set_up(Run *r, AsTrial *t) {
  const AsCommand *command = r->command;
  bool ok = assign_files(r, &t->signature, AS_ARGUMENT, command->inputs, command->input_count) &&
            assign_files(r, &t->signature, AS_RESULT, command->outputs, command->output_count) &&
            check_outputs(r, &t->signature) &&
            as_run_sizes_list(&r->sizes, t, command, r->paths[AS_ARGUMENT], &r->arena);
  r->cases = AS_NEW(&r->arena, Case, r->sizes.count);
  return agree(r, ok);
}

static bool set_up_case(Run *r, AsTrial *t) {
  const AsCommand *command = r->command;
  MlirOperation source =
      mlirOperationIsNull(command->reference) ? command->model : command->reference;
  AsSeeding *seeding = &r->current->seeding;
  *seeding = (AsSeeding){(uint64_t)command->seed, as_seeding_index_bound(source, &t->sizes)};
  if (command->verify && !expect_results(r, t, source))
    return false;
  as_world_share(seeding, sizeof *seeding);
  return true;
}

// Takes this rank's part of a tensor to another layout. The result may be `data` itself.
static const char *reshard(AsTrial *t, AsLayouts *layouts, int from, int to, const char *data) {
  AsArena *arena = &t->arena;
  const AsRoute *route = as_reshard_route(layouts, from, to);
  for (const AsHop *hop = route->hops; hop < route->hops + route->hop_count; hop++) {
    AsSite coded = as_hop_site(hop, layouts), site = as_example_site(&t->sizes, &coded);
    AsExchange exchange = as_exchange_plan(&site, t->program.entry.rank, arena);
    char *result = AS_NEW(arena, char, as_shape_bytes(&exchange.to));
    as_exchange_run(&exchange, data, result);
    data = result;
  }
  return data;
}

// Gives the time of the fastest run.
static bool execute(const Run *r, AsTrial *t, double *seconds) {
  char **arguments = make_arguments(r, t, t->parts[AS_ARGUMENT], &t->arena);
  if (!agree(r, arguments) || !arguments)
    return false;
  for (int i = 0; i < t->signature.counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &t->signature.slots[AS_ARGUMENT][i];
    arguments[i] =
        (char *)reshard(t, slot->layouts, reduced_layout(slot), slot->layout, arguments[i]);
  }
  *seconds = INFINITY;
  for (int64_t i = 0; i < r->command->repeats; i++) {
    double start = as_world_time();
    as_native_program_run(&t->program, arguments);
    *seconds = fmin(*seconds, as_world_time() - start);
  }
  return true;
}

static bool check_results(const Run *r, AsTrial *t, const char *label, double *error) {
  AsArena *arena = &t->pass.arena;
  int rank = r->command->world.rank;
  bool ok = true;
  for (int i = 0; i < t->signature.counts[AS_RESULT]; i++) {
    const AsSlot *slot = &t->signature.slots[AS_RESULT][i];
    const char *data =
        reshard(t, slot->layouts, slot->layout, reduced_layout(slot), t->program.results[i]);
    const char *fault =
        as_compare_part(&r->current->expected[i], &t->parts[AS_RESULT][i], data, error, arena);
    if (fault)
      ok = as_diag_error(r->diag, as_location_text(slot->location, arena),
                         "under %s, '%s' on rank %d %s", label, slot->names.items[0], rank, fault);
  }
  *error = as_world_max(*error);
  return agree(r, ok);
}

static void gather_outputs(Run *r, AsTrial *t) {
  for (int i = 0; i < t->signature.counts[AS_RESULT]; i++) {
    const AsSlot *slot = &t->signature.slots[AS_RESULT][i];
    if (!r->paths[AS_RESULT][i])
      continue;
    const AsShape *shape = &t->parts[AS_RESULT][i].within;
    const char *data = reshard(t, slot->layouts, slot->layout, 0, t->program.results[i]);
    if (r->command->world.rank == 0)
      *AS_PUSH(&r->arena, &r->files) =
          (AsOutputFile){r->paths[AS_RESULT][i], *shape,
                         as_arena_copy(&r->arena, data, (size_t)as_shape_bytes(shape), 1)};
  }
}

static void log_trial(const Run *r, const AsTrial *t, const char *label, double seconds,
                      double error) {
  const AsCommand *command = r->command;
  if (!command->log || command->world.rank != 0)
    return;
  int collectives = t->program.entry.collective_count;
  fprintf(command->log, "%s: %d collective%s, %.4g s", label, collectives,
          collectives == 1 ? "" : "s", seconds);
  if (command->verify)
    fprintf(command->log, ", agrees to %.1e", error);
  fputs("\n", command->log);
  fflush(command->log);
}

// Each plan would repeat the warnings of the first.
static void drop_warnings(AsDiag *diag, int first) {
  int kept = first;
  for (int i = first; i < diag->messages.count; i++)
    if (diag->messages.items[i].severity != AS_WARNING)
      diag->messages.items[kept++] = diag->messages.items[i];
  diag->messages.count = AS_MIN(kept, diag->messages.count);
}

static bool try_case(Run *r, AsTrial *t, int64_t plan, int number) {
  const AsRunSizes *sizes = &r->sizes.items[number];
  const char *label = plan ? as_arena_format(&r->arena, "random plan %" PRId64, plan) : "the plan";
  label = *sizes->label ? as_arena_format(&r->arena, "%s at %s", label, sizes->label) : label;
  double seconds = 0, error = 0;
  r->current = &r->cases[number];
  if (!as_trial_resize(t, r->command, sizes->values, sizes->origin) ||
      (plan == 0 && !set_up_case(r, t)) || !execute(r, t, &seconds) ||
      (r->command->verify && !check_results(r, t, label, &error)))
    return false;
  if (plan == 0 && number == 0)
    gather_outputs(r, t);
  log_trial(r, t, label, seconds, error);
  return true;
}

static bool try_plan(Run *r, int64_t plan) {
  int message_count = r->diag->messages.count;
  AsTrial t;
  bool ok = as_trial_begin(&t, r->command, plan) && (plan > 0 || set_up(r, &t));
  for (int number = 0; ok && number < r->sizes.count; number++)
    ok = try_case(r, &t, plan, number);
  if (plan > 0)
    drop_warnings(r->diag, message_count);
  as_trial_end(&t);
  return ok;
}

bool as_command_run(const AsCommand *command) {
  AsCommand settled = *command;
  if (command->opt_level < 0)
    settled.opt_level = command->repeats > 1 ? 2 : as_lower_choose_level(command->model);
  as_world_share(&settled.opt_level, sizeof settled.opt_level);

  Run r = {&settled, command->host->diag};
  bool ok = true;
  for (int64_t plan = 0; ok && plan <= command->plans; plan++)
    ok = try_plan(&r, plan);
  ok = ok && agree(&r, as_outputs_write(r.files.items, r.files.count, r.diag));
  as_arena_release(&r.arena);
  return ok;
}
