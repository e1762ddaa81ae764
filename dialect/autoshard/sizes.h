// Sizes that vary, as the IR has them. The module names them and gives an example of each. A type
// says in its encoding what each `?` stands for, and an argument of an op may be a formula:
//
//     module attributes {autoshard.sizes = {n = 8}, autoshard.conditions = ["n <= 512"]}
//     "aten.view"(%x) {size = [{size = "4*n"}]} : (tensor<?x4xf32, ["n"]>) -> tensor<?xf32,
//     ["4*n"]>

#pragma once

#include "dialect/autoshard/ir.h"
#include "lib/sharding/sizes.h"

#define AS_ATTR_SIZES "autoshard.sizes"
#define AS_ATTR_CONDITIONS "autoshard.conditions"
// On a scheduled function, in the form of AS_ATTR_SIZES: it fits in memory up to these.
#define AS_ATTR_LARGEST_SIZES "autoshard.largest_sizes"
// After `autoshard-to-calls`, on the argument that gives the size of this name.
#define AS_ATTR_SIZE "autoshard.size"
// In the per-rank program: gives the formula in its attribute `value`.
#define AS_OP_SIZE "autoshard.size"

// Gives `sizes`, which has just its arena, the module's example and fixed sizes.
bool as_module_read_sizes(MlirOperation module, AsSizes *sizes, AsDiag *diag);
MlirAttribute as_named_sizes_attribute(MlirContext context, const AsNamedSize *sizes, int count);
// The size of that name in such an attribute, which may be null; else 0.
int64_t as_attribute_named_size(MlirAttribute sizes, const char *name);

// What the sizes of a run must meet: the module's conditions, and the function's largest sizes.
typedef AS_LIST(const char *) AsConditions;
AsConditions as_function_conditions(MlirOperation function, const AsSizes *sizes);

// Whether the type says what each of its `?` stands for.
bool as_type_has_formulas(MlirType type);
// The size of a dimension that is fixed or has a formula. NULL if that cannot be read.
const AsFormula *as_type_formula(MlirType type, int dim, AsArena *arena);
// As `as_type_shape`, but also takes such a type, and gives codes. `fault` receives what is wrong
// with a type that has formulas, and else NULL.
bool as_type_coded_shape(MlirType type, AsSizes *sizes, AsShape *shape, const char **fault);
// The tensor type of a coded shape, with the element type of `like`.
MlirType as_type_of_coded_shape(MlirType like, const AsSizes *sizes, const AsShape *shape);
// The same for formulas. One with no atom is a fixed size.
MlirType as_type_of_formulas(MlirType element, const AsFormula *const *formulas, int rank);
// The type of `bare`, with the formula of each `?` even where that is a constant.
MlirType as_type_with_formulas(MlirType bare, const AsFormula *const *formulas);

// An argument of an op: an integer if the formula is constant.
MlirAttribute as_formula_attribute(MlirContext context, const AsFormula *formula);
// The text of an argument that is a formula, or else NULL.
const char *as_attribute_formula(MlirAttribute attribute, AsArena *arena);
// The value of an integer or the example of a formula, which is -1 if it has none. Else `fallback`.
int64_t as_attribute_example(MlirAttribute attribute, AsSizes *sizes, int64_t fallback);
// Whether the attribute is a formula, or a list that holds one.
bool as_attribute_has_formula(MlirAttribute attribute);

// Returns the attribute with each formula in it replaced.
typedef MlirAttribute AsReplaceFormula(void *context, const char *text);
MlirAttribute as_attribute_replace_formulas(MlirAttribute attribute, AsReplaceFormula *replace,
                                            void *context, AsArena *arena);
