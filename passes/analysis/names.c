// A value's digest covers its op and the digests of that op's operands. So a backward op whose
// digest a forward op has too is that op's clone, and its users cannot tell the two apart.

#include "passes/analysis/names.h"

#include "lib/search/saved_plan.h"
#include "lib/support/fold.h"

#include <inttypes.h>
#include <string.h>

const char *const as_phase_names[AS_PHASE_COUNT] = {"forward", "backward", "recompute"};

typedef struct {
  const AsFunction *function;
  AsArena *arena;
  AsNames names;
  uint64_t *values; // digests
  AsMap attributes; // digests, by address
  AsMap counts, forward;
  uint64_t kind, border_count; // so far
} Naming;

const char *as_shape_text(const AsLayouts *layouts, AsArena *arena) {
  const char *text = as_dtypes[layouts->shape.dtype].mlir_name;
  for (int dim = layouts->shape.rank - 1; dim >= 0; dim--) {
    const AsFormula *size = as_sizes_decode(&layouts->machine->sizes, layouts->shape.sizes[dim]);
    text = as_arena_format(arena, size->atom_count ? "(%s)x%s" : "%sx%s", size->text, text);
  }
  return text;
}

static uint64_t digest_type(uint64_t digest, const AsFunction *function, int value) {
  const AsShape *shape = &function->graph.values[value].layouts->shape;
  for (int dim = 0; !function->opaque[value] && dim < shape->rank; dim++)
    digest = as_digest_number(digest, (uint64_t)shape->sizes[dim]);
  return as_digest_text(digest, as_dtypes[shape->dtype].mlir_name);
}

static void digest_ref(MlirStringRef ref, void *digest) {
  *(uint64_t *)digest = as_digest_bytes(*(uint64_t *)digest, ref.data, ref.length);
}

static MlirWalkResult digest_op(MlirOperation op, void *data) {
  Naming *n = data;
  digest_ref(as_op_name(op), &n->kind);
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    MlirNamedAttribute named = mlirOperationGetAttribute(op, i);
    if (as_ref_starts(mlirIdentifierStr(named.name), AS_PREFIX))
      continue;
    bool added;
    AsMapEntry *entry = as_map_insert(&n->attributes, n->arena, (const void *)&named.attribute.ptr,
                                      sizeof named.attribute, &added);
    if (added) {
      uint64_t digest = AS_DIGEST_SEED;
      mlirAttributePrint(named.attribute, digest_ref, &digest);
      entry->integer = (int64_t)digest;
    }
    digest_ref(mlirIdentifierStr(named.name), &n->kind);
    n->kind = as_digest_number(n->kind, (uint64_t)entry->integer);
  }
  return MlirWalkResultAdvance;
}

// Enters `prefix` and `name`, with a number after it if that is taken. Returns the name as entered.
static const char *enter(Naming *n, AsMap *map, const char *prefix, const char *name, int index) {
  const char *plain = as_arena_format(n->arena, "%s%s", prefix, name), *key = plain;
  for (;;) {
    bool added;
    AsMapEntry *entry = as_map_insert(map, n->arena, key, strlen(key), &added);
    if (added) {
      entry->integer = index;
      return key + strlen(prefix);
    }
    int64_t count = ++as_map_insert(&n->counts, n->arena, plain, strlen(plain), NULL)->integer;
    key = as_arena_format(n->arena, "%s#%" PRId64, plain, count + 1);
  }
}

static const char *op_prefix(const char *module, AsPhase phase, AsArena *arena) {
  return as_arena_format(arena, "%s\n%d\n", module, (int)phase);
}

static void name_slots(Naming *n, AsSide side) {
  const AsSignature *signature = &n->function->signature;
  n->names.slots[side] = AS_NEW(n->arena, const char *, signature->counts[side]);
  for (int i = 0; i < signature->counts[side]; i++) {
    const AsSlot *slot = &signature->slots[side][i];
    for (int k = slot->names.count - 1; k >= 0; k--)
      n->names.slots[side][i] = enter(n, &n->names.slots_by_name[side], "",
                                      as_name_escape(slot->names.items[k], "", n->arena), i);
  }
}

// A send or a receive is named for its value, as in "scf.for:result2".
static const char *plain_name(const Naming *n, int index) {
  static const char *const sides[] = {"operand", "argument", "yield", "result"};
  const AsSourceOp *source = &n->function->ops[index];
  const char *name = as_ref_copy(as_op_name(source->op), n->arena);
  AsBorder border = n->function->graph.ops[index].border;
  return border == AS_SENDS || border == AS_RECEIVES
             ? as_arena_format(n->arena, "%s:%s%d", name, sides[source->side], source->index)
             : name;
}

static void name_op(Naming *n, int index) {
  const AsGraph *graph = &n->function->graph;
  const AsOp *op = &graph->ops[index];
  MlirOperation source = n->function->ops[index].op;
  const char *module = as_attribute_string(as_op_get(source, AS_ATTR_MODULE), n->arena);
  AsOpName *name = &n->names.ops[index];
  name->module = module ? as_name_escape(module, "", n->arena) : "";

  n->kind = AS_DIGEST_SEED;
  const char *plain = plain_name(n, index);
  if (op->border)
    n->kind = as_digest_text(n->kind, plain);
  else
    mlirOperationWalk(source, digest_op, n, MlirWalkPreOrder);
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++)
    n->kind = digest_type(n->kind, n->function, as_op_value(op, tensor));
  name->kind = n->kind;
  uint64_t digest = as_digest_text(n->kind, name->module);
  if (op->border) // no border is a clone, though it may have no operand to tell it apart
    digest = as_digest_number(digest, n->border_count++);
  for (int i = 0; i < op->rule->operand_count; i++)
    digest = as_digest_number(digest, n->values[op->operands[i]]);
  for (int i = 0; i < op->rule->result_count; i++)
    n->values[op->first_result + i] = as_digest_number(digest, (uint64_t)i);

  if (op->backward)
    name->phase =
        as_map_find(&n->forward, &digest, sizeof digest) ? AS_IN_RECOMPUTE : AS_IN_BACKWARD;
  else
    as_map_insert(&n->forward, n->arena, &digest, sizeof digest, NULL);
  if (name->phase != AS_IN_RECOMPUTE)
    n->names.digest = as_digest_number(n->names.digest, digest + name->phase);
  name->name = enter(n, &n->names.ops_by_name, op_prefix(name->module, name->phase, n->arena),
                     as_name_escape(plain, "", n->arena), index);
}

AsNames as_names_create(const AsFunction *function, AsArena *arena) {
  const AsGraph *graph = &function->graph;
  Naming n = {function,
              arena,
              {.ops = AS_NEW(arena, AsOpName, graph->op_count), AS_DIGEST_SEED},
              AS_NEW(arena, uint64_t, graph->value_count)};
  name_slots(&n, AS_ARGUMENT);
  name_slots(&n, AS_RESULT);
  for (int i = 0; i < graph->argument_count; i++) {
    uint64_t digest = as_digest_text(AS_DIGEST_SEED, n.names.slots[AS_ARGUMENT][i]);
    digest = as_digest_text(digest, function->signature.slots[AS_ARGUMENT][i].role_name);
    n.values[i] = digest_type(digest, function, i);
    n.names.digest = as_digest_number(n.names.digest, n.values[i]);
  }
  for (int i = 0; i < graph->op_count; i++)
    name_op(&n, i);
  for (int i = 0; i < graph->output_count; i++)
    n.names.digest = as_digest_number(n.names.digest, n.values[graph->outputs[i].value]);
  return n.names;
}

static int find(const AsMap *map, const char *key) {
  const AsMapEntry *entry = as_map_find(map, key, strlen(key));
  return entry ? (int)entry->integer : AS_NONE;
}

int as_names_find_slot(const AsNames *names, AsSide side, const char *name) {
  return find(&names->slots_by_name[side], name);
}

int as_names_find_op(const AsNames *names, const char *module, AsPhase phase, const char *name,
                     AsArena *arena) {
  return find(&names->ops_by_name,
              as_arena_format(arena, "%s%s", op_prefix(module, phase, arena), name));
}
