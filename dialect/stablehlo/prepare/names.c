// JAX says what things are called only in locations. An argument's is its path in the tree of
// arguments, as "params['layers'][0]". An op's is its name stack, which holds the scopes of the
// model among the transformations, as "jit(step)/transpose(jvp(GPT))/Block_1/Dense_0/dot_general".

#include "dialect/stablehlo/prepare/prepare.h"

#include <ctype.h>

#define MODULE_TABLE "autoshard.modules"

typedef struct {
  MlirContext context;
  AsArena *arena;
  AsMap modules;                  // their paths as attributes, by text
  AS_LIST(MlirAttribute) classes; // [path, class]
  bool backward;
} Naming;

// The class of a module with Flax's default name, as "Dense" of "Dense_0"; else the name itself.
static size_t class_length(const char *name, size_t length) {
  size_t end = length;
  while (end > 0 && isdigit((unsigned char)name[end - 1]))
    end--;
  return end > 1 && end < length && name[end - 1] == '_' ? end - 1 : length;
}

// Lists the module at the first `length` bytes of `path`, and those around it.
static MlirAttribute add_module(Naming *n, const char *path, size_t length) {
  const AsMapEntry *known = as_map_find(&n->modules, path, length);
  if (known)
    return (MlirAttribute){known->pointer};
  MlirAttribute attribute = AS_NO_ATTRIBUTE;
  for (size_t start = 0, depth = 0; start < length && depth < AS_MAX_MODULE_DEPTH; depth++) {
    size_t end = AS_MIN(length, start + strcspn(path + start, "."));
    AsMapEntry *entry = as_map_insert(&n->modules, n->arena, path, end, NULL);
    if (!entry->pointer) {
      MlirAttribute pair[] = {
          mlirStringAttrGet(n->context, mlirStringRefCreate(path, end)),
          mlirStringAttrGet(
              n->context,
              mlirStringRefCreate(path + start, class_length(path + start, end - start)))};
      entry->pointer = (void *)pair[0].ptr;
      if (isupper((unsigned char)path[start]))
        *AS_PUSH(n->arena, &n->classes) = mlirArrayAttrGet(n->context, 2, pair);
    }
    attribute.ptr = entry->pointer;
    start = end + 1;
  }
  return attribute;
}

// "state.params['layers'][0]" is "state.params.layers.0".
static const char *dotted(const char *path, AsArena *arena) {
  char *text = AS_NEW(arena, char, strlen(path) + 1), *end = text;
  for (; *path; path++)
    if (*path == '[' && end > text)
      *end++ = '.';
    else if (!strchr("[]'\"", *path))
      *end++ = *path;
  return text;
}

static const char *location_name(MlirLocation location, AsArena *arena) {
  return mlirLocationIsAName(location)
             ? as_ref_copy(mlirIdentifierStr(mlirLocationNameGetName(location)), arena)
             : NULL;
}

// Each is known by its dotted path, by JAX's spelling, and a result also as "out0" and so on.
static const char **name_side(Naming *n, MlirOperation function, AsSide side) {
  int count = as_function_count(function, side);
  const char **paths = AS_NEW(n->arena, const char *, count);
  MlirAttribute *names = AS_NEW(n->arena, MlirAttribute, count);
  MlirAttribute *others = AS_NEW(n->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++) {
    names[i] = as_function_get(function, side, i, AS_ATTR_NAME);
    others[i] = as_function_get(function, side, i, AS_ATTR_TIED);
    const char *spelt =
        side == AS_RESULT
            ? as_attribute_string(as_function_get(function, side, i, "jax.result_info"), n->arena)
            : location_name(mlirValueGetLocation(mlirBlockGetArgument(as_op_body(function), i)),
                            n->arena);
    if (!spelt || !*spelt || !mlirAttributeIsNull(names[i]))
      continue;
    paths[i] = dotted(spelt, n->arena);
    names[i] = as_string_attribute(n->context, paths[i]);
    MlirAttribute aliases[2];
    int alias_count = 0;
    if (strcmp(spelt, paths[i]) != 0)
      aliases[alias_count++] = as_string_attribute(n->context, spelt);
    if (side == AS_RESULT)
      aliases[alias_count++] =
          as_string_attribute(n->context, as_arena_format(n->arena, "out%d", i));
    if (alias_count > 0)
      others[i] = mlirArrayAttrGet(n->context, alias_count, aliases);
    const char *dot = strrchr(paths[i], '.');
    if (side == AS_ARGUMENT && dot)
      add_module(n, paths[i], (size_t)(dot - paths[i]));
  }
  as_function_set(function, side, AS_ATTR_NAME, names);
  as_function_set(function, side, AS_ATTR_TIED, others);
  return paths;
}

// Whether a part of a name stack is one of the user's scopes, and not JAX's word for a construct.
static bool is_scope(MlirStringRef part) {
  static const char *const constructs[] = {"while",       "body",       "cond",
                                           "closed_call", "checkpoint", "rematted_computation"};
  for (int i = 0; i < AS_COUNT(constructs); i++)
    if (as_ref_is(part, constructs[i]))
      return false;
  // An einsum is a scope named by its subscripts.
  return part.length > 0 && !as_ref_starts(part, "branch_") &&
         !as_ref_starts(part, "custom_jvp_") && !as_ref_starts(part, "custom_vjp_") &&
         !memchr(part.data, ',', part.length) && !memchr(part.data, '>', part.length);
}

// A transformation may repeat the scope that it starts in.
static bool ends_with_scope(const AsText *path, MlirStringRef part) {
  if (path->length < part.length)
    return false;
  size_t start = path->length - part.length;
  return (start == 0 || path->data[start - 1] == '.') &&
         memcmp(path->data + start, part.data, part.length) == 0;
}

// The last part of a stack names the primitive, and what "jit(" holds names a function.
static void add_scopes(AsText *path, bool *backward, const char *stack) {
  for (const char *at = stack;;) {
    MlirStringRef part = mlirStringRefCreate(at, strcspn(at, "/()"));
    at += part.length;
    if (*at == '\0')
      return;
    if (*at == '(') {
      *backward |= as_ref_is(part, "transpose");
      at += as_ref_is(part, "jit") ? strcspn(at, ")") : 1;
      continue;
    }
    at++;
    bool is_wanted = is_scope(part);
    const char *method = memchr(part.data, '.', part.length); // as in "Embed_0.attend"
    part.length = method ? (size_t)(method - part.data) : part.length;
    if (is_wanted && part.length > 0 && !ends_with_scope(path, part)) {
      as_text_put(path, path->length ? "." : "");
      as_text_append(path, part.data, part.length);
    }
  }
}

// The stack of an inlined op is relative to that of its call. If `callers_only`, leaves out its
// own.
static void add_location(AsText *path, bool *backward, MlirLocation location, bool callers_only,
                         int depth, AsArena *arena) {
  if (depth > AS_MAX_MODULE_DEPTH)
    return;
  if (mlirLocationIsACallSite(location)) {
    add_location(path, backward, mlirLocationCallSiteGetCaller(location), false, depth + 1, arena);
    add_location(path, backward, mlirLocationCallSiteGetCallee(location), callers_only, depth + 1,
                 arena);
    return;
  }
  const char *name = location_name(location, arena);
  if (!name || !*name || callers_only)
    return;
  if (name[strlen(name) - 1] == ':') // the kind of op, around its stack
    add_location(path, backward, mlirLocationNameGetChildLoc(location), false, depth + 1, arena);
  else
    add_scopes(path, backward, name);
}

// Returns whether the op, or one inside it, belongs to a backward pass.
static bool name_op(Naming *n, MlirOperation op, const char *prefix, bool is_top) {
  AsArena scratch = {0};
  AsText path = {0};
  bool backward = false;
  as_text_put(&path, prefix);
  add_location(&path, &backward, mlirOperationGetLocation(op), false, 0, &scratch);
  if (path.length > 0 && !as_op_has(op, AS_ATTR_MODULE))
    as_op_set(op, AS_ATTR_MODULE, add_module(n, path.data, path.length));
  n->backward |= backward && is_top;
  if (n->backward)
    as_op_set(op, AS_ATTR_BACKWARD, mlirUnitAttrGet(n->context));

  AsFlow flow;
  if (as_op_read_flow(op, &flow)) {
    as_text_release(&path);
    as_text_put(&path, prefix);
    add_location(&path, &backward, mlirOperationGetLocation(op), true, 0, &scratch);
    for (intptr_t r = 0; r < mlirOperationGetNumRegions(op); r++) {
      MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, r));
      if (mlirBlockIsNull(block))
        continue;
      MlirOperation terminator = as_flow_terminator(block);
      AS_EACH_OP(inner, block) {
        if (inner.ptr != terminator.ptr)
          backward |= name_op(n, inner, path.length ? path.data : "", false);
      }
    }
  }
  as_text_release(&path);
  as_arena_release(&scratch);
  return backward;
}

// All that follows the first op of a backward pass counts as backward, the optimizer too.
MlirOperation as_hlo_name(MlirOperation function, AsHloNames *names, AsArena *arena) {
  Naming n = {mlirOperationGetContext(function), arena};
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++)
    names->paths[side] = name_side(&n, function, side);
  MlirOperation first = {NULL};
  MlirBlock body = as_op_body(function);
  AS_EACH_OP(op, body) {
    if (op.ptr != mlirBlockGetTerminator(body).ptr && name_op(&n, op, "", true) &&
        mlirOperationIsNull(first))
      first = op;
  }
  if (n.classes.count > 0 && !as_op_has(function, MODULE_TABLE))
    as_op_set(function, MODULE_TABLE,
              mlirArrayAttrGet(n.context, n.classes.count, n.classes.items));
  return first;
}
