#include "lib/sharding/site.h"

#include "lib/sharding/placement_text.h"

#include <inttypes.h>
#include <stdlib.h>

#define SITE_VERSION "1"

enum { VERSION, MESH, KIND, AXES, DTYPE, SIZES, FROM, TO, FIELD_COUNT };

const char *as_site_format(const AsSite *site, AsArena *arena) {
  const char *sizes = "";
  for (int dim = 0; dim < site->shape.rank; dim++)
    sizes = as_arena_format(arena, "%s%s%" PRId64, sizes, dim ? " " : "", site->shape.sizes[dim]);
  return as_arena_format(
      arena, SITE_VERSION ";%s;%s;%s;%s;%s;%s;%s", as_mesh_format(&site->mesh, arena),
      as_hops[site->kind].name, as_axes_format(&site->mesh, site->axes, arena),
      as_dtypes[site->shape.dtype].mlir_name, sizes,
      as_placement_format(&site->from, &site->mesh, &site->shape, &(AsSizes){arena}, arena),
      as_placement_format(&site->to, &site->mesh, &site->shape, &(AsSizes){arena}, arena));
}

static bool parse_shape(AsShape *shape, const char *dtype, char *sizes) {
  while (shape->dtype < AS_DTYPE_COUNT && strcmp(dtype, as_dtypes[shape->dtype].mlir_name) != 0)
    shape->dtype++;
  while (*sizes && shape->rank < AS_MAX_DIMS)
    shape->sizes[shape->rank++] = strtoll(sizes, &sizes, 10);
  return shape->dtype < AS_DTYPE_COUNT && !*sizes;
}

bool as_site_parse(AsSite *site, const char *text, AsDiag *diag) {
  AsArena *arena = &diag->arena;
  char *rest = as_arena_string(arena, text, strlen(text)), *fields[FIELD_COUNT];
  for (int i = 0; i < FIELD_COUNT; i++)
    fields[i] = strsep(&rest, ";");
  *site = (AsSite){0};
  bool ok = fields[TO] && strcmp(fields[VERSION], SITE_VERSION) == 0 &&
            as_mesh_parse(&site->mesh, fields[MESH], NULL, diag) &&
            (site->kind = as_hop_kind_find(fields[KIND], strlen(fields[KIND]))) != AS_NONE &&
            as_axes_parse(&site->mesh, fields[AXES], &site->axes) &&
            parse_shape(&site->shape, fields[DTYPE], fields[SIZES]) &&
            !as_placement_parse(&site->from, fields[FROM], &site->mesh, &site->shape,
                                &(AsSizes){arena}, arena) &&
            !as_placement_parse(&site->to, fields[TO], &site->mesh, &site->shape, &(AsSizes){arena},
                                arena);
  return ok || as_diag_error(diag, NULL,
                             "'%.200s' is not a hop of version " SITE_VERSION
                             ", which this runtime reads",
                             text);
}
