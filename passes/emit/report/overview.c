#include "passes/emit/report/overview.h"

#include "passes/emit/report/axis_stats.h"

#include <math.h>

// A use of an axis with a smaller share goes unnamed, and one with a larger has no share printed.
static const double minor_share = 0.1, whole_share = 0.9;

static MlirAttribute entry_of(MlirAttribute dictionary, const char *name) {
  return !mlirAttributeIsNull(dictionary) && mlirAttributeIsADictionary(dictionary)
             ? mlirDictionaryAttrGetElementByName(dictionary, as_ref(name))
             : AS_NO_ATTRIBUTE;
}

static const char *name_use(AsAxisUse use, const double *shares) {
  switch (use) {
  case AS_USE_DATA:
    return shares[AS_USE_GATHERED] >= minor_share ? "FSDP" : "data parallel";
  case AS_USE_TENSOR:
    // As in Megatron: the norms between the products split the sequence.
    return shares[AS_USE_NORM_SEQUENCE] >= 0.5 && shares[AS_USE_SEQUENCE] < minor_share
               ? "tensor + sequence parallel"
               : "tensor parallel";
  case AS_USE_EXPERT:
    return "expert parallel";
  case AS_USE_TABLE:
    return "table-wise";
  case AS_USE_SEQUENCE:
    return "sequence parallel";
  default:
    return "replicated";
  }
}

// Lists the uses from the largest down.
static const char *name_strategy(MlirAttribute uses, AsArena *arena) {
  double shares[AS_USE_COUNT];
  for (AsAxisUse use = 0; use < AS_USE_COUNT; use++)
    shares[use] = fmin(1, as_attribute_real(entry_of(uses, as_axis_use_names[use]), 0));
  const char *words = NULL;
  for (unsigned named = 0;;) {
    int best = AS_NONE;
    for (int use = 0; use <= AS_USE_REPLICATED; use++)
      if (!(named >> use & 1) && shares[use] >= minor_share &&
          (best == AS_NONE || shares[use] > shares[best]))
        best = use;
    if (best == AS_NONE)
      break;
    named |= 1u << best;
    const char *word = name_use(best, shares);
    if (shares[best] < whole_share)
      word = as_arena_format(arena, "%.0f%% %s", 100 * shares[best], word);
    words = words ? as_arena_format(arena, "%s, %s", words, word) : word;
  }
  words = words ? words : "no work to split";
  double gathered = shares[AS_USE_GATHERED];
  bool said = shares[AS_USE_DATA] >= minor_share;
  if (gathered < minor_share || (said && gathered >= whole_share))
    return words;
  if (gathered >= whole_share && shares[AS_USE_REPLICATED] >= whole_share)
    return "FSDP, with replicated compute";
  if (gathered >= whole_share)
    return as_arena_format(arena, "%s, with FSDP", words);
  return as_arena_format(arena, "%s; %s%.0f%% of parameters", words, said ? "shards " : "FSDP on ",
                         100 * gathered);
}

static AsAxisOverview read_axis(AsPass *pass, const AsPrediction *prediction, int axis) {
  MlirAttribute uses = as_op_get(prediction->rank.function, AS_ATTR_AXIS_USES);
  AsAxisOverview overview = {"strategy not recorded"};
  const AsPipeline *pipeline = prediction->rank.program.pipeline;
  double launches = 0;
  if (pass->machine->mesh.sizes[axis] == 1)
    overview.strategy = "one rank";
  else if (pipeline && pass->machine->mesh.pipeline >> axis & 1)
    overview.strategy =
        as_arena_format(&pass->arena, "pipeline of %d stages, %s", pipeline->stage_count,
                        as_schedule_names[pipeline->schedule]);
  else if (axis < as_attribute_count(uses))
    overview.strategy = name_strategy(mlirArrayAttrGetElement(uses, axis), &pass->arena);
  for (int i = 0; i < prediction->simulation.launches.count; i++) {
    const AsLaunchInterval *interval = &prediction->simulation.launches.items[i];
    if (interval->launch->axes >> axis & 1) {
      launches += interval->trips * interval->share;
      overview.seconds += interval->launch->seconds * interval->trips * interval->share;
    }
  }
  overview.launch_count = (int)fmin(ceil(launches), INT32_MAX);
  return overview;
}

static void read_baseline(AsOverview *overview, AsPass *pass, MlirAttribute price,
                          const char *name) {
  AsNamedBaseline baseline = {name, as_attribute_real(entry_of(price, "cost_seconds"), NAN),
                              as_attribute_integer(entry_of(price, "peak_bytes"), -1)};
  if (isfinite(overview->step_bound_seconds) && isfinite(baseline.step_seconds) &&
      baseline.peak_bytes >= 0)
    *AS_PUSH(&pass->arena, &overview->baselines) = baseline;
}

static int64_t most_activation_bytes(const AsPrediction *prediction) {
  int64_t most = 0;
  for (int i = 0; i < prediction->rank.program.op_count; i++)
    most = AS_MAX(most, prediction->simulation.timeline[i].bytes[AS_MEMORY_ACTIVATIONS]);
  return most > 1.25 * prediction->simulation.memory.bytes[AS_MEMORY_ACTIVATIONS] ? most : 0;
}

static const char *find_place(AsPass *pass, const AsSignature *signature, const char *name) {
  for (int i = 0; i < signature->counts[AS_ARGUMENT]; i++) {
    const AsSlot *slot = &signature->slots[AS_ARGUMENT][i];
    for (int dim = 0; dim < slot->layouts->shape.rank; dim++)
      if (as_sizes_vary(&pass->machine->sizes, slot->layouts->shape.sizes[dim]) &&
          strcmp(as_sizes_decode(&pass->machine->sizes, slot->layouts->shape.sizes[dim])->text,
                 name) == 0)
        return as_arena_format(&pass->arena, "%s[%d]", slot->names.items[0], dim);
  }
  return name;
}

static void read_sizes(AsOverview *overview, AsPass *pass, const AsRankProgram *rank) {
  MlirAttribute all = as_op_get(rank->function, AS_ATTR_LARGEST_SIZES);
  for (int i = 0; i < pass->machine->sizes.example.count; i++) {
    AsNamedSize size = pass->machine->sizes.example.items[i];
    *AS_PUSH(&pass->arena, &overview->sizes) =
        (AsSizeOverview){size.name, find_place(pass, &rank->signature, size.name), size.value,
                         as_attribute_named_size(all, size.name)};
  }
}

// A stage is named after the ops that read its parameters, since it has copies of others' ops.
static void read_stages(AsOverview *overview, AsPass *pass, const AsPrediction *prediction) {
  const AsProgram *program = &prediction->rank.program;
  for (int stage = 1; stage <= program->pipeline->stage_count; stage++)
    *AS_PUSH(&pass->arena, &overview->stages) =
        (AsStageOverview){as_stage_rank(program->pipeline, stage), "", ""};
  bool *of_parameter = AS_NEW(&pass->arena, bool, program->value_count);
  for (int i = 0; i < program->argument_count; i++)
    of_parameter[i] = program->arguments[i].role == AS_PARAMETER;
  bool loops = overview->microbatches > 1;
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++) {
    bool reads = false, passes = as_only_moves_data(op) || (loops && !op->loop.number);
    for (int i = 0; i < op->operand_count; i++)
      reads |= of_parameter[op->operands[i]];
    for (int i = 0; i < op->result_count; i++)
      of_parameter[op->first_result + i] = reads && passes;
    int stage = op->sends ? as_program_stage(program, op->operands[0]) : op->loop.stage;
    AsStageOverview *own = stage ? &overview->stages.items[stage - 1] : NULL;
    if (own && op->sends)
      own->sent_bytes += program->values[op->first_result].bytes * as_loop_trips(op->loop);
    if (!own || !reads || passes || as_op_has(as_source_op(op), AS_ATTR_BACKWARD))
      continue;
    const char *module =
        as_attribute_string(as_op_get(as_source_op(op), AS_ATTR_MODULE), &pass->arena);
    own->last_module = module ? module : own->last_module;
    own->first_module = *own->first_module ? own->first_module : own->last_module;
  }
  for (int i = 0; i < prediction->simulation.turns.count; i++) {
    const AsTurnInterval *turn = &prediction->simulation.turns.items[i];
    if (turn->loop.stage && overview->stages.items)
      overview->stages.items[turn->loop.stage - 1].seconds +=
          turn->end_seconds - turn->start_seconds;
  }
}

AsOverview as_overview_read(AsPass *pass, const AsPrediction *prediction) {
  const AsMesh *mesh = &pass->machine->mesh;
  MlirOperation function = prediction->rank.function;
  double device_seconds =
      prediction->simulation.step_seconds * as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
  double peak_seconds = as_attribute_real(as_op_get(function, AS_ATTR_PEAK_SECONDS), NAN);
  double model_seconds = as_attribute_real(as_op_get(function, AS_ATTR_MODEL_SECONDS), NAN);
  AsOverview overview = {
      .utilisation = device_seconds > 0 ? peak_seconds / device_seconds : NAN,
      .mfu = device_seconds > 0 ? model_seconds / device_seconds : NAN,
      .cost_seconds = as_attribute_real(as_op_get(function, AS_ATTR_COST), NAN),
      .bound_seconds = as_attribute_real(as_op_get(function, AS_ATTR_BOUND), NAN),
      .step_bound_seconds = as_attribute_real(as_op_get(function, AS_ATTR_STEP_BOUND), NAN),
      .microbatches = (int)as_attribute_integer(as_op_get(function, AS_SETTING_MICROBATCHES), 1),
      .unknowns = as_function_read_unknowns(function),
      .most_activation_bytes = most_activation_bytes(prediction),
  };
  for (int axis = 0; axis < mesh->axis_count; axis++)
    overview.axes[axis] = read_axis(pass, prediction, axis);
  read_baseline(&overview, pass, as_op_get(function, AS_ATTR_DATA_PARALLEL), "data parallel");
  read_baseline(&overview, pass, as_op_get(function, AS_ATTR_FSDP), "FSDP");
  read_sizes(&overview, pass, &prediction->rank);
  const AsProgram *program = &prediction->rank.program;
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++)
    if (op->hop && as_op_has(as_source_op(op), AS_ATTR_ROUTED))
      overview.routed_axes |= op->hop->axes;
  if (program->pipeline)
    read_stages(&overview, pass, prediction);
  return overview;
}
