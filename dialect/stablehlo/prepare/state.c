// A step of JAX holds its optimizer: it takes the parameters and the optimizer's state, and returns
// their new values. Nothing marks them, and JAX pairs a donated argument with any result of its
// type. So results are paired with arguments by their paths: "result.0.mu.up" is the new value of
// "opt_state.mu.up", since it ends as that does after the argument's own name.

#include "dialect/stablehlo/prepare/prepare.h"

// The arguments that have one type and one end of a path.
typedef struct {
  AS_LIST(int) arguments;
  int next; // the first that may still be unpaired
} Candidates;

typedef struct {
  MlirOperation function;
  MlirBlock body;
  MlirOperation terminator;
  MlirContext context;
  AsArena *arena;
  int counts[2];
  AsMap by_end;
  int *arguments;  // by result: what it is the new value of, or AS_NONE
  int *results;    // by argument: the reverse
  AsMap positions; // of the ops at the top of the function, from 1
} Pairing;

static Candidates *find_candidates(Pairing *p, MlirValue value, const char *end) {
  const char *key = as_arena_format(p->arena, "%p%s", mlirValueGetType(value).ptr, end);
  AsMapEntry *entry = as_map_insert(&p->by_end, p->arena, key, strlen(key), NULL);
  if (!entry->pointer)
    entry->pointer = AS_NEW(p->arena, Candidates, 1);
  return entry->pointer;
}

static bool is_donated(const Pairing *p, int argument) {
  return !mlirAttributeIsNull(
             as_function_get(p->function, AS_ARGUMENT, argument, "tf.aliasing_output")) ||
         as_attribute_integer(
             as_function_get(p->function, AS_ARGUMENT, argument, "jax.buffer_donor"), 0);
}

// An argument is listed under its whole path, and under what follows its name. A bare array then
// matches on its type alone, which is believed only of one that is donated or trained.
static void list_argument(Pairing *p, int index, const char *path, bool trains) {
  MlirValue value = mlirBlockGetArgument(p->body, index);
  const char *end = path + strcspn(path, ".");
  Candidates *whole = find_candidates(p, value, as_arena_format(p->arena, ".%s", path));
  Candidates *within = find_candidates(p, value, end);
  *AS_PUSH(p->arena, &whole->arguments) = index;
  if (*end || trains || is_donated(p, index))
    *AS_PUSH(p->arena, &within->arguments) = index;
}

// Tries the longest end first. Where two results match one argument, both are placed as it is.
static void pair_result(Pairing *p, int index, const char *path) {
  MlirValue value = mlirOperationGetOperand(p->terminator, index);
  for (const char *end = path;; end++) {
    end += strcspn(end, ".");
    Candidates *c = find_candidates(p, value, end);
    while (c->next < c->arguments.count && p->results[c->arguments.items[c->next]] != AS_NONE)
      c->next++;
    if (c->next < c->arguments.count) {
      p->arguments[index] = c->arguments.items[c->next];
      p->results[p->arguments[index]] = index;
    } else if (*end && c->arguments.count > 0) {
      p->arguments[index] = c->arguments.items[0];
    }
    if (p->arguments[index] != AS_NONE || !*end)
      return;
  }
}

// Without names, or where a step renames its state, JAX's own pairing is the best there is.
static void pair_as_donated(Pairing *p, int argument) {
  int64_t result = as_attribute_integer(
      as_function_get(p->function, AS_ARGUMENT, argument, "tf.aliasing_output"), AS_NONE);
  if (p->results[argument] == AS_NONE && result >= 0 && result < p->counts[AS_RESULT] &&
      p->arguments[result] == AS_NONE &&
      mlirTypeEqual(mlirValueGetType(mlirBlockGetArgument(p->body, argument)),
                    mlirValueGetType(mlirOperationGetOperand(p->terminator, result)))) {
    p->arguments[result] = argument;
    p->results[argument] = (int)result;
  }
}

static MlirOperation top_op(const Pairing *p, MlirOperation op) {
  while (!mlirBlockEqual(mlirOperationGetBlock(op), p->body))
    op = mlirOperationGetParentOperation(op);
  return op;
}

static int64_t *position(Pairing *p, MlirOperation op) {
  op = top_op(p, op);
  return &as_map_insert(&p->positions, p->arena, (const void *)&op.ptr, sizeof op, NULL)->integer;
}

#define EACH_USE(use, value)                                                                       \
  for (MlirOpOperand use = mlirValueGetFirstUse(value); /* NOLINT(bugprone-macro-*) */             \
       !mlirOpOperandIsNull(use); (use) = mlirOpOperandGetNextUse(use))

// The forward pass reads the parameters. It does not read the optimizer's state.
static const char *find_role(Pairing *p, int argument, MlirOperation backward) {
  MlirValue value = mlirBlockGetArgument(p->body, argument);
  AsShape shape;
  if (p->results[argument] == AS_NONE)
    return mlirAttributeIsNull(as_function_get(p->function, AS_ARGUMENT, argument, "jax.const"))
               ? NULL
               : "constant";
  if (!mlirOperationIsNull(backward) && as_type_shape(mlirValueGetType(value), &shape) &&
      as_dtypes[shape.dtype].is_float) {
    int64_t turn = *position(p, backward);
    EACH_USE(use, value) {
      if (*position(p, mlirOpOperandGetOwner(use)) <= turn)
        return "parameter";
    }
  }
  return "buffer";
}

// Once the new value is made and the old one is read no more, the one takes the other's memory.
static void overwrite(Pairing *p, int argument) {
  MlirValue operands[] = {mlirBlockGetArgument(p->body, argument),
                          mlirOperationGetOperand(p->terminator, p->results[argument])};
  MlirOperation maker = as_value_op(operands[1]), last = maker;
  AsShape shape;
  if (mlirOperationIsNull(maker) || as_op_is(maker, AS_HLO_OVERWRITE) ||
      !as_type_shape(mlirValueGetType(operands[0]), &shape))
    return;
  EACH_USE(use, operands[0]) {
    int64_t latest = *position(p, last);
    if (*position(p, mlirOpOperandGetOwner(use)) > latest)
      last = top_op(p, mlirOpOperandGetOwner(use));
  }
  if (last.ptr == p->terminator.ptr)
    return;
  int64_t time = *position(p, last);
  AS_LIST(MlirOpOperand) later = {0};
  EACH_USE(use, operands[1]) {
    if (*position(p, mlirOpOperandGetOwner(use)) > time)
      *AS_PUSH(p->arena, &later) = use;
  }
  AsBuilder builder = as_builder_before(mlirOperationGetNextInBlock(last), p->arena);
  builder.location = mlirOperationGetLocation(maker);
  MlirValue written =
      as_builder_value(&builder, AS_HLO_OVERWRITE, 2, operands, mlirValueGetType(operands[0]));
  as_op_set(as_value_op(written), AS_ATTR_BACKWARD, as_op_get(last, AS_ATTR_BACKWARD));
  *position(p, as_value_op(written)) = time;
  for (int i = 0; i < later.count; i++)
    mlirOperationSetOperand(mlirOpOperandGetOwner(later.items[i]),
                            mlirOpOperandGetOperandNumber(later.items[i]), written);
}

static bool has_roles(const Pairing *p) {
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++)
    for (int i = 0; i < p->counts[side]; i++)
      if (!mlirAttributeIsNull(as_function_get(p->function, side, i, AS_ATTR_ROLE)))
        return true;
  return false;
}

static void write_roles(Pairing *p, MlirOperation backward) {
  MlirAttribute *roles = AS_NEW(p->arena, MlirAttribute, p->counts[AS_ARGUMENT]);
  for (int i = 0; i < p->counts[AS_ARGUMENT]; i++) {
    const char *role = find_role(p, i, backward);
    roles[i] = role ? as_string_attribute(p->context, role) : AS_NO_ATTRIBUTE;
  }
  as_function_set(p->function, AS_ARGUMENT, AS_ATTR_ROLE, roles);
  MlirAttribute *updates = AS_NEW(p->arena, MlirAttribute, p->counts[AS_RESULT]);
  MlirAttribute *of = AS_NEW(p->arena, MlirAttribute, p->counts[AS_RESULT]);
  for (int i = 0; i < p->counts[AS_RESULT]; i++)
    if (p->arguments[i] != AS_NONE) {
      updates[i] = as_string_attribute(p->context, "update");
      of[i] = as_integer_attribute(p->context, p->arguments[i]);
    }
  as_function_set(p->function, AS_RESULT, AS_ATTR_ROLE, updates);
  as_function_set(p->function, AS_RESULT, AS_ATTR_OF, of);
}

static int *new_indices(AsArena *arena, int count) {
  return memset(AS_NEW(arena, int, count), AS_NONE, (size_t)count * sizeof(int));
}

void as_hlo_pair_state(MlirOperation function, const AsHloNames *names, MlirOperation backward,
                       AsArena *arena) {
  MlirBlock body = as_op_body(function);
  int arguments = as_function_count(function, AS_ARGUMENT);
  int results = as_function_count(function, AS_RESULT);
  Pairing p = {function,
               body,
               mlirBlockGetTerminator(body),
               mlirOperationGetContext(function),
               arena,
               {arguments, results},
               .arguments = new_indices(arena, results),
               .results = new_indices(arena, arguments)};
  if (has_roles(&p))
    return;
  int64_t time = 0;
  AS_EACH_OP(op, body) {
    *position(&p, op) = ++time;
  }
  for (int i = 0; i < arguments; i++)
    if (names->paths[AS_ARGUMENT][i])
      list_argument(&p, i, names->paths[AS_ARGUMENT][i], !mlirOperationIsNull(backward));
  for (int i = 0; i < results; i++)
    if (names->paths[AS_RESULT][i])
      pair_result(&p, i, names->paths[AS_RESULT][i]);
  for (int i = 0; i < arguments; i++)
    pair_as_donated(&p, i);
  write_roles(&p, backward);
  for (int i = 0; i < arguments; i++)
    if (p.results[i] != AS_NONE && is_donated(&p, i))
      overwrite(&p, i);
}
