// Short forms of common chains of MLIR C API calls.

#pragma once

#include "lib/sharding/shape.h"
#include "lib/support/diag.h"
#include "lib/support/text.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/IR.h>

#define AS_NO_ATTRIBUTE ((MlirAttribute){NULL})

// Visits the ops of a block. The body must not destroy `op`.
#define AS_EACH_OP(op, block)                                                                      \
  for (MlirOperation op = mlirBlockGetFirstOperation(block); /* NOLINT(bugprone-macro-*) */        \
       !mlirOperationIsNull(op); (op) = mlirOperationGetNextInBlock(op))

MlirStringRef as_ref(const char *string);
bool as_ref_is(MlirStringRef ref, const char *string);
bool as_ref_starts(MlirStringRef ref, const char *prefix);
const char *as_ref_copy(MlirStringRef ref, AsArena *arena);
// An MlirStringCallback whose user data is an AsText.
void as_ref_append(MlirStringRef ref, void *text);

MlirStringRef as_op_name(MlirOperation op);
bool as_op_is(MlirOperation op, const char *name);
bool as_op_is_registered(MlirOperation op); // and so has been verified
int as_value_rank(MlirValue value);         // AS_NONE unless it is a ranked tensor
// The op that a value is a result of, or null.
MlirOperation as_value_op(MlirValue value);
int as_value_use_count(MlirValue value, int most); // stops counting at `most`
// The first block of the op's first region.
MlirBlock as_op_body(MlirOperation op);
MlirAttribute as_op_get(MlirOperation op, const char *name);
static inline bool as_op_has(MlirOperation op, const char *name) {
  return !mlirAttributeIsNull(as_op_get(op, name));
}
// A null attribute removes the entry.
void as_op_set(MlirOperation op, const char *name, MlirAttribute attribute);
// Gives an op the attributes and the regions of an earlier clone of it, which is destroyed.
void as_op_restore(MlirOperation op, MlirOperation clone);
// "file:line:column", or whatever else the location tells, for a diagnostic.
const char *as_location_text(MlirLocation location, AsArena *arena);
const char *as_op_place(MlirOperation op, AsArena *arena);

MlirAttribute as_string_attribute(MlirContext context, const char *string);
MlirAttribute as_integer_attribute(MlirContext context, int64_t value);
MlirAttribute as_real_attribute(MlirContext context, double value);

// Each of these gives its fallback (NULL, or no items) if the attribute is null or of another kind.
const char *as_attribute_string(MlirAttribute attribute, AsArena *arena);
int64_t as_attribute_integer(MlirAttribute attribute, int64_t fallback);
double as_attribute_real(MlirAttribute attribute, double fallback); // integers too
int as_attribute_count(MlirAttribute array);

// Fails unless the type is a ranked tensor of static shape and known element type, within the
// stated limits.
bool as_type_shape(MlirType type, AsShape *shape);
bool as_type_dtype(MlirType element, AsDtype *dtype); // `index` counts as i64
bool as_type_is_scalar(MlirType type);                // an integer, index, float or complex
const char *as_type_text(MlirType type, AsArena *arena);
// A tensor type with the element type of `like`. Negative sizes are dynamic.
MlirType as_type_resized(MlirType like, const AsShape *shape);

typedef enum { AS_ARGUMENT, AS_RESULT } AsSide;

// On a function that others call. It is no model, so the passes leave it alone.
#define AS_ATTR_CALLEE "autoshard.callee"
// On a function that has left the dialect for calls to the runtime. They leave it alone too.
#define AS_ATTR_CONVERTED "autoshard.converted"

bool as_op_is_function(MlirOperation op); // a func.func with a body, and neither of those
// Whether the body is one block that ends in a return.
bool as_function_is_straight(MlirOperation function);
// A private function with no body yet, in no module.
MlirOperation as_function_create(const char *name, MlirType type, MlirLocation location);
MlirType as_function_type(MlirOperation function);
int as_function_count(MlirOperation function, AsSide side);
MlirAttribute as_function_get(MlirOperation function, AsSide side, int index, const char *name);
// Sets `name` on every argument or result. A null attribute removes it from that one.
void as_function_set(MlirOperation function, AsSide side, const char *name,
                     const MlirAttribute *attributes);
// Gives a straight function the types of its body's arguments, and of what that returns.
void as_function_update_type(MlirOperation function);
// Makes `body`, which ends in a return, the function's only block, and updates its type.
void as_function_replace_body(MlirOperation function, MlirBlock body);

// Adds ops to a block.
typedef struct {
  MlirContext context;
  MlirBlock block;
  MlirLocation location;
  AsArena *arena;
  MlirOperation before; // null for the end of the block
} AsBuilder;

// A builder of ops just before `op`, with its location.
AsBuilder as_builder_before(MlirOperation op, AsArena *arena);

MlirNamedAttribute as_named(MlirContext context, const char *name, MlirAttribute attribute);
MlirOperation as_builder_add(AsBuilder *builder, const char *name, int operand_count,
                             const MlirValue *operands, int result_count, const MlirType *types,
                             int attribute_count, const MlirNamedAttribute *attributes);
// Adds an op with no attributes, and returns its one result.
MlirValue as_builder_value(AsBuilder *builder, const char *name, int operand_count,
                           const MlirValue *operands, MlirType type);
MlirValue as_builder_cast(AsBuilder *builder, MlirValue tensor, MlirType type);
// Adds a call to a function that has no results.
void as_builder_call(AsBuilder *builder, const char *name, int count, const MlirValue *operands);
