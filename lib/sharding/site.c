#include "lib/sharding/site.h"

#include "lib/sharding/placement_text.h"

#define SITE_VERSION "1"

enum { VERSION, MESH, KIND, AXES, DTYPE, SIZES, FROM, TO, FIELD_COUNT };

const char *as_site_format(const AsSite *site, const AsSizes *sizes, AsArena *arena) {
  const char *dims = "";
  for (int dim = 0; dim < site->shape.rank; dim++) {
    bool varies = as_sizes_vary(sizes, site->shape.sizes[dim]);
    dims = as_arena_format(arena, "%s%s%s%s%s", dims, dim ? " " : "", varies ? "(" : "",
                           as_sizes_decode(sizes, site->shape.sizes[dim])->text, varies ? ")" : "");
  }
  return as_arena_format(arena, SITE_VERSION ";%s;%s;%s;%s;%s;%s;%s",
                         as_mesh_format(&site->mesh, arena), as_hops[site->kind].name,
                         as_axes_format(&site->mesh, site->axes, arena),
                         as_dtypes[site->shape.dtype].mlir_name, dims,
                         as_placement_format(&site->from, &site->mesh, &site->shape, sizes, arena),
                         as_placement_format(&site->to, &site->mesh, &site->shape, sizes, arena));
}

// Every fixed size is noted before the first code is made. `fault` receives what is wrong with a
// size.
static bool parse_shape(AsSite *site, const char *dtype, const char *text, AsSizes *sizes,
                        const char **fault) {
  AsShape *shape = &site->shape;
  while (shape->dtype < AS_DTYPE_COUNT && strcmp(dtype, as_dtypes[shape->dtype].mlir_name) != 0)
    shape->dtype++;
  const AsFormula *formulas[AS_MAX_DIMS] = {0};
  for (; *text && shape->rank < AS_MAX_DIMS; shape->rank++) {
    formulas[shape->rank] = as_formula_read(&text, sizes->arena);
    if (!formulas[shape->rank])
      return false;
    as_sizes_note_fixed(sizes, formulas[shape->rank]->coefficient);
  }
  for (int axis = 0; axis < site->mesh.axis_count; axis++)
    as_sizes_note_fixed(sizes, site->mesh.sizes[axis]);
  for (int dim = 0; !*fault && dim < shape->rank; dim++)
    *fault = as_sizes_encode(sizes, formulas[dim], &shape->sizes[dim]);
  if (shape->dtype == AS_DTYPE_COUNT || *text || *fault)
    return false;
  AsShape example = as_example_shape(sizes, shape);
  if (!as_shape_is_valid(&example))
    *fault = "a tensor is over the limit of 1 PiB";
  return !*fault;
}

AsSite as_example_site(const AsSizes *sizes, const AsSite *site) {
  return (AsSite){site->mesh,
                  site->kind,
                  site->axes,
                  as_example_shape(sizes, &site->shape),
                  as_example_placement(sizes, &site->from),
                  as_example_placement(sizes, &site->to)};
}

bool as_site_parse(AsSite *site, const char *text, const AsNamedSize *values, int value_count,
                   AsDiag *diag) {
  AsArena arena = {0};
  AsSizes sizes = {&arena, .is_run = true};
  for (int i = 0; i < value_count; i++)
    *AS_PUSH(&arena, &sizes.example) = values[i];
  char *rest = as_arena_string(&arena, text, strlen(text)), *fields[FIELD_COUNT];
  for (int i = 0; i < FIELD_COUNT; i++)
    fields[i] = strsep(&rest, ";");
  AsSite coded = {0};
  const char *fault = NULL;
  bool ok =
      fields[TO] && strcmp(fields[VERSION], SITE_VERSION) == 0 &&
      as_mesh_parse(&coded.mesh, fields[MESH], NULL, diag) &&
      (coded.kind = as_hop_kind_find(fields[KIND], strlen(fields[KIND]))) != AS_NONE &&
      as_axes_parse(&coded.mesh, fields[AXES], &coded.axes) &&
      parse_shape(&coded, fields[DTYPE], fields[SIZES], &sizes, &fault) &&
      !as_placement_parse(&coded.from, fields[FROM], &coded.mesh, &coded.shape, &sizes, &arena) &&
      !as_placement_parse(&coded.to, fields[TO], &coded.mesh, &coded.shape, &sizes, &arena);
  if (ok)
    *site = as_example_site(&sizes, &coded);
  else if (fault)
    as_diag_error(diag, NULL, "%s", fault);
  else
    as_diag_error(diag, NULL,
                  "'%.200s' is not a hop of version " SITE_VERSION ", which this runtime reads",
                  text);
  as_arena_release(&arena);
  return ok;
}
