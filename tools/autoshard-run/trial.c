// Rank 0 alone searches, and sends the others its result. So they run one plan even when a time
// limit cuts the search short.

#include "tools/autoshard-run/trial.h"

#include "lib/support/units.h"
#include "tools/autoshard-run/runtime/element.h"

#include <unistd.h>

static bool is_per_rank(MlirOperation module) {
  bool all = true;
  AS_EACH_OP(op, as_op_body(module)) {
    all &= !as_op_is_function(op) || as_op_has(op, AS_ATTR_PER_RANK);
  }
  return all;
}

static bool check_mesh(const AsCommand *command, MlirOperation module) {
  AsPass pass;
  MlirOperation function;
  bool ok = as_pass_begin(&pass, module, command->host) && as_pass_find_main(&pass, &function);
  const AsMesh *mesh = ok ? &pass.machine->mesh : NULL;
  int ranks = ok ? as_mesh_group_size(mesh, as_mesh_all_axes(mesh)) : 0;
  if (ok && ranks != command->world.size) {
    ok = as_diag_error(pass.diag, "--mesh", "the mesh %s has %d ranks, and this job has %d",
                       as_mesh_format(mesh, &pass.arena), ranks, command->world.size);
    as_diag_hint(pass.diag, "start it with mpirun -n %d", ranks);
    pass.diag->status = AS_BAD_USAGE;
  } else if (ok && ranks > 1 && as_op_has(module, AS_SETTING_RANK)) {
    ok = as_diag_error(pass.diag, "--rank", "a program for one rank cannot run on them all");
    as_diag_hint(pass.diag, "--static-shapes gives each rank its own");
    pass.diag->status = AS_BAD_USAGE;
  }
  as_pass_end(&pass);
  return ok;
}

static bool make_plan(AsTrial *t, const AsCommand *command, int64_t plan) {
  t->module = mlirOperationClone(command->model);
  if (plan > 0) {
    as_op_set(t->module, AS_SETTING_PLAN, AS_NO_ATTRIBUTE);
    as_op_set(t->module, AS_SETTING_RANDOM_PLAN,
              as_integer_attribute(mlirOperationGetContext(t->module), plan));
  }
  if (!check_mesh(command, t->module))
    return false;
  if (is_per_rank(t->module) && (plan > 0 || command->static_shapes)) {
    command->host->diag->status = AS_BAD_USAGE;
    return as_diag_error(command->host->diag, plan > 0 ? "--plans" : "--static-shapes",
                         "the input is a per-rank program already");
  }
  return command->run_passes(command->context, t->module, AS_COMMAND_PLAN) &&
         (command->static_shapes || is_per_rank(t->module) ||
          command->run_passes(command->context, t->module, AS_COMMAND_FINISH));
}

static bool share_plan(AsTrial *t, const AsCommand *command) {
  AsText text = {0};
  if (command->world.rank == 0 && command->world.size > 1) {
    MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
    mlirOpPrintingFlagsEnableDebugInfo(flags, true, false);
    mlirOperationPrintWithFlags(t->module, flags, as_ref_append, &text);
    mlirOpPrintingFlagsDestroy(flags);
  }
  as_world_share_text(&command->world, &text);
  MlirContext context = mlirOperationGetContext(command->model);
  if (command->world.rank != 0)
    t->module = mlirOperationCreateParse(context, mlirStringRefCreate(text.data, text.length),
                                         as_ref("<plan>"));
  as_text_release(&text);
  if (mlirOperationIsNull(t->module) || !command->static_shapes)
    return !mlirOperationIsNull(t->module);
  as_op_set(t->module, AS_SETTING_RANK, as_integer_attribute(context, command->world.rank));
  return command->run_passes(command->context, t->module, AS_COMMAND_FINISH);
}

static const AsPlacement *placement_of(const AsSlot *slot) {
  return &as_layouts_get(slot->layouts, slot->layout)->placement;
}

static bool read_side(AsTrial *t, MlirOperation function, AsSide side) {
  AsArena *arena = &t->pass.arena;
  const AsMachine *machine = t->pass.machine;
  AsEntryPoint *entry = &t->program.entry;
  int count = t->signature.counts[side];
  entry->counts[side] = count + (side == AS_ARGUMENT ? machine->sizes.example.count : 0);
  entry->shapes[side] = AS_NEW(arena, AsShape, entry->counts[side]);
  for (int i = count; i < entry->counts[side]; i++)
    entry->shapes[side][i].dtype = AS_I64;
  for (int i = 0; i < count; i++) {
    const AsSlot *slot = &t->signature.slots[side][i];
    MlirType type = (side == AS_ARGUMENT ? mlirFunctionTypeGetInput : mlirFunctionTypeGetResult)(
        as_function_type(function), i);
    const AsShape *whole = &slot->layouts->shape;
    AsDtype dtype = whole->dtype;
    if ((slot->opaque && !as_type_dtype(type, &dtype)) || !as_dtype_is_native(dtype))
      return as_diag_error(t->pass.diag, as_location_text(slot->location, arena),
                           "cannot pass '%s', of type %s, to or from native code",
                           slot->names.items[0], as_type_text(type, arena));
    entry->shapes[side][i] =
        as_placement_local_shape(placement_of(slot), &machine->mesh, whole, t->coordinates);
  }
  return true;
}

static bool compile(AsTrial *t, const AsCommand *command) {
  MlirOperation function;
  if (!as_pass_begin(&t->pass, t->module, command->host) ||
      !as_pass_find_main(&t->pass, &function) ||
      !as_signature_read(&t->signature, &t->pass, function))
    return false;
  t->name = as_attribute_string(as_op_get(function, "sym_name"), &t->pass.arena);
  as_mesh_coordinates(&t->pass.machine->mesh, command->world.rank, t->coordinates);
  t->program = (AsNativeProgram){
      &t->pass, {command->world.rank, .varies = t->pass.machine->sizes.example.count > 0}};
  t->place = as_op_place(function, &t->pass.arena);
  t->conditions = as_function_conditions(function, &t->pass.machine->sizes);
  return read_side(t, function, AS_ARGUMENT) && read_side(t, function, AS_RESULT) &&
         as_native_program_compile(&t->program, function, (int)command->opt_level);
}

bool as_trial_begin(AsTrial *trial, const AsCommand *command, int64_t plan) {
  *trial = (AsTrial){0};
  const AsWorld *world = &command->world;
  AsDiag *diag = command->host->diag;
  return as_world_agree(world, world->rank != 0 || make_plan(trial, command, plan), diag) &&
         as_world_agree(world, share_plan(trial, command) && compile(trial, command), diag);
}

// Arguments and results alone, so that a hopeless command is refused before it allocates anything.
static bool check_memory(AsTrial *t, const AsCommand *command) {
  double bytes = 0;
  int64_t most = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  bool whole = command->verify && command->world.rank == 0;
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++)
    for (const AsSlot *slot = t->signature.slots[side];
         slot < t->signature.slots[side] + t->signature.counts[side]; slot++) {
      AsPlacement placement =
          as_example_placement(&t->sizes, whole ? &(AsPlacement){0} : placement_of(slot));
      AsShape shape = as_example_shape(&t->sizes, &slot->layouts->shape);
      shape = as_placement_local_shape(&placement, &t->pass.machine->mesh, &shape, t->coordinates);
      double part = as_dtypes[shape.dtype].bytes;
      for (int dim = 0; dim < shape.rank; dim++)
        part *= (double)shape.sizes[dim];
      bytes += part;
    }
  return bytes <= (double)most ||
         as_diag_error(t->pass.diag, t->place,
                       "the arguments and results of rank %d do not fit in this machine's %s",
                       command->world.rank, as_bytes_format(most, &t->arena));
}

static bool take_sizes(AsTrial *t, const AsNamedSize *values, const char *origin) {
  const char *fault = as_sizes_of_run(&t->sizes, &t->pass.machine->sizes, values, &t->arena);
  for (int i = 0; !fault && i < t->conditions.count; i++)
    if (!as_sizes_meet(&t->sizes, t->conditions.items[i])) {
      as_diag_error(t->pass.diag, origin, "the program takes only sizes with %s",
                    t->conditions.items[i]);
      as_diag_hint(t->pass.diag, "plan it at these sizes, with --sizes");
      return false;
    }
  return !fault || as_diag_error(t->pass.diag, origin, "%s", fault);
}

bool as_trial_resize(AsTrial *trial, const AsCommand *command, const AsNamedSize *values,
                     const char *origin) {
  AsArena *arena = &trial->arena;
  as_arena_release(arena);
  if (!as_world_agree(&command->world,
                      take_sizes(trial, values, origin) && check_memory(trial, command),
                      trial->pass.diag))
    return false;
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    trial->parts[side] = AS_NEW(arena, AsPart, trial->signature.counts[side]);
    for (int i = 0; i < trial->signature.counts[side]; i++) {
      const AsSlot *slot = &trial->signature.slots[side][i];
      AsShape whole = as_example_shape(&trial->sizes, &slot->layouts->shape);
      AsPlacement placement = as_example_placement(&trial->sizes, placement_of(slot));
      trial->parts[side][i] =
          as_part_held(&whole, &placement, &trial->pass.machine->mesh, trial->coordinates, arena);
      trial->program.entry.shapes[side][i] = trial->parts[side][i].shape;
    }
  }
  trial->program.results = AS_NEW(arena, char *, trial->signature.counts[AS_RESULT]);
  for (int i = 0; i < trial->signature.counts[AS_RESULT]; i++)
    trial->program.results[i] =
        AS_NEW(arena, char, as_shape_bytes(&trial->parts[AS_RESULT][i].shape));
  return true;
}

void as_trial_end(AsTrial *trial) {
  as_arena_release(&trial->arena);
  as_native_program_release(&trial->program);
  as_pass_end(&trial->pass);
  if (!mlirOperationIsNull(trial->module))
    mlirOperationDestroy(trial->module);
}
