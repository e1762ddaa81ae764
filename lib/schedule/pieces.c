// The pieces are written so that each collective stands as early as what it needs allows, and each
// level of a chain runs one piece ahead of the next. The scheduler then has only to move the waits.

#include "lib/schedule/pieces.h"

typedef struct {
  const AsSplit *split;
  int values[AS_MAX_PIECES]; // of each piece, as far as it has come
} Progress;

typedef struct {
  const AsProgram *old;
  AsProgram program;
  AsArena *arena;
  int *values;           // by old value: the new one, or AS_NONE
  const AsProgramOp *at; // the old op that has been reached
} Writer;

static AsProgramOp *add_op(Writer *w, const Progress *p, AsPieceKind kind, int index,
                           const int *operands, int count) {
  AsProgramOp *op = as_program_add_op(
      &w->program, as_arena_copy(w->arena, operands, (size_t)count, sizeof *operands), count);
  AsPiece piece = {kind, index, p->split->count, p->split->groups};
  op->piece = as_arena_copy(w->arena, &piece, 1, sizeof piece);
  op->backward = w->at->backward;
  op->loop = w->at->loop;
  op->source = w->at->source;
  return op;
}

// Gives the last op a result like a level's operand or, with `is_result`, like its result.
static int add_piece(Writer *w, const AsLevel *level, bool is_result) {
  const AsLayout *layout =
      as_layouts_get(level->layouts, is_result ? level->hop.to : level->hop.from);
  int value = as_program_add_value(&w->program, layout->bytes);
  AsProgramValue *added = &w->program.values[value];
  added->is_tensor = true;
  added->rank = (uint8_t)layout->local.rank;
  added->dtype = (uint8_t)layout->local.dtype;
  w->program.ops[added->producer].piece->shape = &layout->local;
  return value;
}

// Gives the last op a result like an old value.
static int add_like(Writer *w, int old) {
  AsProgramValue like = w->old->values[old];
  int value = as_program_add_value(&w->program, like.bytes);
  like.producer = w->program.values[value].producer;
  like.base = w->program.values[value].base;
  w->program.values[value] = like;
  return w->values[old] = value;
}

// Takes each piece that can go on one level further, when piece `step` is at the first level.
static void add_hops(Writer *w, Progress *p, int step) {
  for (int i = 0; i < p->split->level_count; i++) {
    const AsLevel *level = &p->split->levels[i];
    if (step - i < 0 || step - i >= p->split->count)
      continue;
    if (i > 0) { // each level sees the piece in a shape of its own
      AsProgramOp *view = add_op(w, p, AS_PIECE_TAKE, 0, &p->values[step - i], 1);
      view->aliases = true;
      view->piece->count = 1;
      p->values[step - i] = add_piece(w, level, false);
    }
    AsProgramOp *op = add_op(w, p, AS_PIECE_HOP, step - i, &p->values[step - i], 1);
    op->hop = &level->hop;
    op->layouts = level->layouts;
    p->values[step - i] = add_piece(w, level, true);
  }
}

static void add_product(Writer *w, Progress *p, int index) {
  const AsProgramOp *old = w->at;
  bool fills = p->split->gathers;
  int *operands = AS_NEW(w->arena, int, old->operand_count + 1), count = old->operand_count;
  for (int i = 0; i < count; i++)
    operands[i] =
        fills && i == old->row_operand - 1 ? p->values[index] : w->values[old->operands[i]];
  int *filled = &w->values[old->first_result];
  if (fills && index > 0) {
    operands[count++] = *filled;
    w->program.values[*filled].source = NULL;
  }
  AsProgramOp *op = add_op(w, p, fills ? AS_PIECE_FILL : AS_PIECE_PRODUCT, index, operands, count);
  op->overwritten = count > old->operand_count ? count : 0;
  op->recomputes = old->recomputes;
  op->seconds = as_piece_seconds(w->old, (int)(old - w->old->ops), p->split->count,
                                 p->split->levels[0].layouts->machine);
  if (fills)
    add_like(w, old->first_result);
  else
    p->values[index] = add_piece(w, p->split->levels, false);
}

static void add_gathers(Writer *w, Progress *p) {
  const AsSplit *split = p->split;
  int narrow = w->values[w->old->ops[split->levels[0].op].operands[0]];
  for (int step = 0; step < split->count + split->level_count; step++) {
    if (step < split->count) {
      add_op(w, p, AS_PIECE_TAKE, step, &narrow, 1)->aliases = true;
      p->values[step] = add_piece(w, split->levels, false);
    }
    add_hops(w, p, step);
    if (step >= split->level_count)
      add_product(w, p, step - split->level_count);
  }
}

static void add_reductions(Writer *w, Progress *p) {
  for (int step = 0; step < p->split->count + p->split->level_count - 1; step++) {
    if (step < p->split->count)
      add_product(w, p, step);
    add_hops(w, p, step);
  }
}

static void add_join(Writer *w, const Progress *p) {
  const AsLevel *last = &p->split->levels[p->split->level_count - 1];
  int old = w->old->ops[last->op].first_result;
  AsProgramOp *op = add_op(w, p, AS_PIECE_JOIN, 0, p->values, p->split->count);
  op->piece->groups = p->split->gathers ? p->split->groups : 1;
  op->seconds = as_join_seconds(w->old, p->split);
  add_like(w, old);
}

// Returns false for a reshape that only pieces needed.
static bool copy_op(Writer *w) {
  const AsProgramOp *old = w->at;
  if (old->reshapes && w->values[old->operands[0]] == AS_NONE)
    return false;
  int *operands = AS_NEW(w->arena, int, old->operand_count);
  for (int i = 0; i < old->operand_count; i++)
    operands[i] = w->values[old->operands[i]];
  AsProgramOp *op = &w->program.ops[w->program.op_count++];
  *op = *old;
  op->operands = operands;
  op->first_result = w->program.value_count;
  op->result_count = 0;
  for (int i = 0; i < old->result_count; i++)
    add_like(w, old->first_result + i);
  return true;
}

// Returns whether the op is left as it is.
static bool add_in_place_of(Writer *w, Progress *p, int index) {
  if (!p)
    return copy_op(w);
  if (w->at->hop)
    return false;
  if (!p->split->gathers)
    add_reductions(w, p);
  else if (index == p->split->products.items[0])
    add_gathers(w, p);
  else
    for (int i = 0; i < p->split->count; i++)
      add_product(w, p, i);
  return false;
}

AsProgram as_program_split(const AsProgram *program, AsSplits splits, bool *dropped,
                           AsArena *arena) {
  Progress **parts = AS_NEW(arena, Progress *, program->op_count);
  AS_LIST(Progress *) *joins = as_arena_alloc(arena, (size_t)program->op_count, sizeof *joins);
  int added = 0;
  for (const AsSplit *split = splits.items; split < splits.items + splits.count; split++) {
    Progress *p = as_arena_copy(arena, &(Progress){split}, 1, sizeof *p);
    for (int i = 0; i < split->level_count; i++)
      parts[split->levels[i].op] = p;
    for (int i = 0; i < split->products.count; i++)
      parts[split->products.items[i]] = p;
    if (split->joined_at != AS_NONE)
      *AS_PUSH(arena, &joins[split->joined_at]) = p;
    added += 1 + split->count * (2 * split->level_count + split->products.count);
  }
  Writer w = {program, *program, arena, AS_NEW(arena, int, program->value_count)};
  w.program.ops = AS_NEW(arena, AsProgramOp, program->op_count + added);
  w.program.values = AS_NEW(arena, AsProgramValue, program->value_count + added);
  w.program.op_count = 0;
  w.program.value_count = program->argument_count;
  memcpy(w.program.values, program->values, program->argument_count * sizeof *program->values);
  for (int value = 0; value < program->value_count; value++)
    w.values[value] = value < program->argument_count ? value : AS_NONE;
  for (int backward = 0; backward < 2; backward++)
    for (int index = 0; index < program->op_count; index++) {
      w.at = &program->ops[index];
      if (w.at->backward != backward)
        continue;
      for (int i = 0; i < joins[index].count; i++)
        add_join(&w, joins[index].items[i]);
      dropped[index] = !add_in_place_of(&w, parts[index], index);
    }
  w.program.results = as_arena_copy(arena, program->results, (size_t)program->result_count,
                                    sizeof *program->results);
  for (int i = 0; i < program->result_count; i++)
    w.program.results[i].value = w.values[program->results[i].value];
  return w.program;
}
