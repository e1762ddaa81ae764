// A split pays for more launches, shorter products and perhaps a copy, so each is tried on a clock
// of its own. Where the gradient of a weight can fill the wait, that is cheaper.

#include "lib/schedule/splits.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

// The share of the collectives' time that a split must save.
#define LEAST_GAIN 0.1
// The share of its time for which a lane may be busy.
#define MOST_BUSY 0.8

typedef struct {
  const AsSchedule *schedule;
  const AsProgram *program;
  const AsTraits *traits;
  AsArena *arena;
  AsUsers users;
  bool *taken;          // by op: it is part of a split
  bool *returned;       // by value
  double *work_seconds; // by point: of the ops before it
  struct Load *loads;   // by section
} Finder;

// What a section has to do before the first gradient of a weight, which can fill later waits.
typedef struct Load {
  bool has_ended;
  int last_op;
  double chain_seconds; // if every activation is waited for
  double lane_seconds[2];
} Load;

static int point_of(const Finder *f, int op) {
  return op == AS_NONE ? 0 : f->schedule->points[op];
}

static bool are_together(const Finder *f, int a, int b) {
  return f->schedule->op_sections[a] == f->schedule->op_sections[b];
}

static int find_only_user(const Finder *f, int value) {
  const int *starts = f->users.starts + value;
  return starts[1] - starts[0] == 1 && !f->returned[value] ? f->users.users[starts[0]] : AS_NONE;
}

static bool can_split(const Finder *f, int index, bool gathers, int product) {
  const AsProgramOp *op = &f->program->ops[index];
  if (!as_is_collective(op) || !f->program->values[op->first_result].is_tensor ||
      f->program->values[op->first_result].rank > AS_MAX_DIMS || f->taken[index] ||
      !are_together(f, index, product) || !as_is_urgent(&f->traits[index]))
    return false;
  // More launches would only lengthen the queue of a lane that is seldom free.
  const Load *load = &f->loads[f->schedule->op_sections[index]];
  if (load->lane_seconds[f->schedule->launches[index]->crosses_network] >
      MOST_BUSY * load->chain_seconds)
    return false;
  const AsMachine *machine = op->layouts->machine;
  for (int end = 0; end < 2; end++) {
    const AsLayout *layout = as_layouts_get(op->layouts, end ? op->hop->to : op->hop->from);
    for (AsAxes axes = layout->sharded; axes; axes &= axes - 1)
      if (layout->placement.axes[__builtin_ctz(axes)].span.size !=
          machine->mesh.sizes[__builtin_ctz(axes)])
        return false; // shards are uneven
  }
  const AsHopInfo *info = &as_hops[op->hop->kind];
  return machine->sizes.example.count == 0 && info->reduces != gathers &&
         !(info->gathers && info->scatters);
}

// Sees the larger end of a hop as [runs, ranks, rest], where it cuts the middle. Returns the runs,
// or 0 if its parts do not lie so.
static int64_t count_runs(const AsProgramOp *op) {
  bool gathers = as_hops[op->hop->kind].gathers;
  const AsLayout *cut = as_layouts_get(op->layouts, gathers ? op->hop->from : op->hop->to);
  const AsEntry *entries = cut->placement.axes, *first = &entries[__builtin_ctz(op->hop->axes)];
  int64_t runs = first->span.outer, outer = runs;
  for (AsAxes axes = cut->sharded; axes; axes &= axes - 1) {
    const AsEntry *entry = &entries[__builtin_ctz(axes)];
    if (!(axes & -axes & op->hop->axes))
      runs /=
          entry->dim == first->dim && entry->span.outer < first->span.outer ? entry->span.size : 1;
    else if (entry->dim != first->dim || entry->span.outer != outer)
      return 0;
    else
      outer *= entry->span.size;
  }
  for (int dim = 0; dim < first->dim; dim++)
    runs *= cut->local.sizes[dim];
  return runs;
}

// Describes the collective on a piece of this shape, of which it cuts dimension 1 if any.
static void describe_level(AsLevel *level, const AsProgramOp *op, const AsShape *shape) {
  AsMachine *machine = op->layouts->machine;
  level->layouts = as_machine_layouts(machine, shape);
  int ends[2];
  for (int end = 0; end < 2; end++) {
    const AsLayout *whole = as_layouts_get(op->layouts, end ? op->hop->to : op->hop->from);
    AsPlacement placement = {0};
    for (AsAxes axes = op->hop->axes; axes; axes &= axes - 1) {
      AsEntry entry = whole->placement.axes[__builtin_ctz(axes)];
      placement.axes[__builtin_ctz(axes)] =
          entry.kind == AS_SHARD ? as_entry_plain(shape, 1) : entry;
    }
    as_placement_normalize(&placement, &machine->mesh);
    ends[end] = as_layouts_number(level->layouts, &placement);
  }
  as_reshard_hop(&level->hop, level->layouts, op->hop->kind, op->hop->axes, ends[0], ends[1]);
}

// Follows a piece from the narrow tensor to the products. Fails unless it is whole rows there.
static bool describe_levels(const Finder *f, AsSplit *split) {
  int64_t length = 0; // of a piece within a group
  split->groups = 1;
  for (int i = 0; i < split->level_count; i++) {
    AsLevel *level = &split->levels[split->gathers ? i : split->level_count - 1 - i];
    const AsProgramOp *op = &f->program->ops[level->op];
    const AsLayout *narrow =
        as_layouts_get(op->layouts, split->gathers ? op->hop->from : op->hop->to);
    int64_t elements = as_shape_elements(&narrow->local);
    if (elements == 0 || elements % split->count != 0)
      return false;
    length = i ? length : elements / split->count;
    AsShape shape = {narrow->local.dtype, 1, {elements / split->count}};
    if (op->hop->kind != AS_ALL_REDUCE) {
      int64_t ranks = as_mesh_group_size(&op->layouts->machine->mesh, op->hop->axes);
      int64_t runs = count_runs(op), rest = runs ? elements / runs : 0;
      bool is_within = runs && length % rest == 0;
      if (!is_within && (!runs || rest % (length * split->count) != 0))
        return false;
      shape = (AsShape){
          shape.dtype,
          3,
          {is_within ? runs / split->count : runs, ranks, is_within ? rest : rest / split->count}};
      *(is_within ? &length : &split->groups) *= ranks;
    }
    describe_level(level, op, &shape);
  }
  for (int i = 0; i < split->products.count; i++) {
    int64_t rows = f->program->ops[split->products.items[i]].rows,
            parts = split->groups * split->count;
    if (rows % parts != 0 || rows / parts < AS_LEAST_PIECE_ROWS)
      return false;
  }
  return true;
}

double as_piece_seconds(const AsProgram *program, int product, int count,
                        const AsMachine *machine) {
  const AsProgramOp *op = &program->ops[product];
  const AsProgramValue *weight = &program->values[op->operands[op->row_operand]];
  double bytes = (double)program->values[weight->base].bytes;
  // Each piece reads the weight again, mostly beside its arithmetic.
  double again = as_machine_kernel_seconds(machine, AS_KERNEL_PLAIN, weight->dtype, 0,
                                           bytes * machine->cluster.serial_share);
  return fmax((op->seconds + (count - 1) * again) / count,
              as_machine_kernel_seconds(machine, AS_KERNEL_PLAIN, weight->dtype, 0, bytes));
}

double as_join_seconds(const AsProgram *program, const AsSplit *split) {
  assert(split->level_count > 0 && split->level_count <= AS_MAX_LEVELS);
  const AsLevel *last = &split->levels[split->level_count - 1];
  int64_t bytes = program->values[program->ops[last->op].first_result].bytes;
  return as_machine_kernel_seconds(last->layouts->machine, AS_KERNEL_PLAIN,
                                   last->layouts->shape.dtype, 0, 2 * (double)bytes);
}

// The time of the collectives and the products in pieces. It has a term for each piece but the
// first, which goes at the pace of the stream or of the slower lane.
static double time_split(const Finder *f, const AsSplit *split) {
  const AsProgram *program = f->program;
  const AsMachine *machine = split->levels[0].layouts->machine;
  double first = 0, paces[3] = {0}; // of each lane, and of the stream
  for (const AsLevel *level = split->levels; level < split->levels + split->level_count; level++) {
    AsLaunch launch = as_launch_describe_hop(&level->hop, level->layouts);
    double copies = launch.pack_seconds + launch.unpack_seconds;
    first += launch.seconds + copies;
    paces[launch.crosses_network] += launch.seconds;
    paces[2] += launch.lost_seconds + copies;
  }
  for (int i = 0; i < split->products.count; i++) {
    double seconds = as_piece_seconds(program, split->products.items[i], split->count, machine);
    first += seconds * (i ? split->count : 1);
    paces[2] += i ? 0 : seconds;
  }
  if (split->joined_at != AS_NONE)
    first += as_join_seconds(program, split);
  return first + (split->count - 1) * fmax(fmax(paces[0], paces[1]), paces[2]);
}

// Chooses the count of pieces. `slack_seconds` of other work could hide the collectives as they
// are.
static bool choose_count(const Finder *f, AsSplit *best, double slack_seconds) {
  double traffic = 0, least = 0;
  for (int i = 0; i < best->level_count; i++) {
    const AsLaunch *launch = f->schedule->launches[best->levels[i].op];
    traffic += launch->seconds;
    least += launch->pack_seconds + launch->unpack_seconds;
  }
  for (int i = 0; i < best->products.count; i++)
    least += f->program->ops[best->products.items[i]].seconds;
  least += traffic * (1 - LEAST_GAIN) - slack_seconds;
  for (AsSplit next = *best; (next.count = AS_MAX(2, 2 * next.count)) <= AS_MAX_PIECES;) {
    double seconds = describe_levels(f, &next) ? time_split(f, &next) : INFINITY;
    if (seconds >= least)
      break;
    least = seconds - traffic * LEAST_GAIN / 2;
    *best = next;
  }
  return best->count > 0;
}

// Lists the products that take a value's rows through reshapes. Returns whether anything else needs
// the value, and lowers `*first` to the first user that leads to such.
static bool list_products(const Finder *f, AsSplit *split, int value, int product, int *first) {
  bool is_needed = f->returned[value];
  for (int i = f->users.starts[value]; i < f->users.starts[value + 1]; i++) {
    int index = f->users.users[i], uses = 0;
    const AsProgramOp *user = &f->program->ops[index];
    for (int j = 0; j < user->operand_count; j++)
      uses += f->program->values[user->operands[j]].base == f->program->values[value].base;
    if (user->row_operand && user->operands[user->row_operand - 1] == value && uses == 1 &&
        !f->taken[index] && are_together(f, index, product)) {
      *AS_PUSH(f->arena, &split->products) = index;
    } else if (!user->reshapes ||
               list_products(f, split, user->first_result, product, &(int){index})) {
      is_needed = true;
      *first = *first == AS_NONE || point_of(f, index) < point_of(f, *first) ? index : *first;
    }
  }
  return is_needed;
}

static int compare_points(const void *left, const void *right, void *finder) {
  return point_of(finder, *(const int *)left) - point_of(finder, *(const int *)right);
}

static bool find_gathers(const Finder *f, AsSplit *split, int product) {
  const AsProgram *program = f->program;
  const AsProgramOp *ops = program->ops;
  int wide = program->values[ops[product].operands[ops[product].row_operand - 1]].base;
  int chain[AS_MAX_LEVELS], count = 0, maker = program->values[wide].producer;
  for (; maker != AS_NONE && count < AS_MAX_LEVELS;
       maker = program->values[ops[maker].operands[0]].producer) {
    if ((count > 0 && find_only_user(f, ops[maker].first_result) == AS_NONE) ||
        (!ops[maker].reshapes && !can_split(f, maker, true, product)))
      break;
    if (!ops[maker].reshapes)
      chain[count++] = maker;
  }
  if (count == 0 || f->returned[wide])
    return false;
  *split = (AsSplit){true, .level_count = count, .joined_at = AS_NONE};
  for (int i = 0; i < count; i++)
    split->levels[i].op = chain[count - 1 - i];
  list_products(f, split, wide, product, &split->joined_at);
  if (split->products.count == 0)
    return false;
  qsort_r(split->products.items, (size_t)split->products.count, sizeof(int), compare_points,
          (void *)f);
  const AsProgramOp *joiner = split->joined_at == AS_NONE ? NULL : &ops[split->joined_at];
  if (split->products.items[0] != product ||
      (joiner && (point_of(f, split->joined_at) < point_of(f, product) || joiner->border ||
                  joiner->loop.number != ops[product].loop.number)))
    return false;
  return choose_count(
      f, split, f->work_seconds[point_of(f, product)] - f->work_seconds[point_of(f, maker) + 1]);
}

static bool find_reductions(const Finder *f, AsSplit *split, int product) {
  const AsProgramOp *ops = f->program->ops;
  *split = (AsSplit){0};
  for (int user = find_only_user(f, ops[product].first_result);
       user != AS_NONE && split->level_count < AS_MAX_LEVELS;
       user = find_only_user(f, ops[user].first_result)) {
    if (!ops[user].reshapes && !can_split(f, user, false, product))
      break;
    if (!ops[user].reshapes)
      split->joined_at = split->levels[split->level_count++].op = user;
  }
  if (split->level_count == 0)
    return false;
  *AS_PUSH(f->arena, &split->products) = product;
  return choose_count(f, split,
                      f->work_seconds[point_of(f, split->joined_at)] -
                          f->work_seconds[point_of(f, product) + 1]);
}

static Load *sum_loads(const AsSchedule *schedule, const AsTraits *traits, AsArena *arena) {
  Load *loads = AS_NEW(arena, Load, schedule->section_count);
  for (int index = 0; index < schedule->program->op_count; index++) {
    const AsProgramOp *op = &schedule->program->ops[index];
    const AsLaunch *launch = schedule->launches[index];
    Load *load = &loads[schedule->op_sections[index]];
    load->has_ended |= op->row_operand && traits[index].spare;
    if (load->has_ended)
      continue;
    load->last_op = index;
    load->chain_seconds += launch && as_is_urgent(&traits[index]) ? launch->seconds : op->seconds;
    if (launch)
      load->lane_seconds[launch->crosses_network] += launch->seconds;
  }
  return loads;
}

AsSplits as_splits_find(const AsSchedule *schedule, const AsTraits *traits, AsArena *arena) {
  const AsProgram *program = schedule->program;
  Finder f = {schedule,
              program,
              traits,
              arena,
              as_program_find_users(program, false, arena),
              AS_NEW(arena, bool, program->op_count),
              AS_NEW(arena, bool, program->value_count),
              as_schedule_sum_work(schedule, arena),
              sum_loads(schedule, traits, arena)};
  for (int i = 0; i < program->result_count; i++)
    f.returned[program->results[i].value] = true;
  AsSplits splits = {0};
  for (int op = 0; op < program->op_count; op++) {
    AsSplit split;
    if (!program->ops[op].row_operand || f.taken[op] || traits[op].spare ||
        op > f.loads[schedule->op_sections[op]].last_op ||
        !(find_gathers(&f, &split, op) || find_reductions(&f, &split, op)))
      continue;
    for (int i = 0; i < split.level_count; i++)
      f.taken[split.levels[i].op] = true;
    for (int i = 0; i < split.products.count; i++)
      f.taken[split.products.items[i]] = true;
    *AS_PUSH(arena, &splits) = split;
  }
  return splits;
}
