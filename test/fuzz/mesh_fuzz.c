// The input is five lines: a mesh, a set of its axes, a tag on it, a size such as 40GiB, and a
// time such as 10s.

#include "lib/sharding/mesh.h"
#include "lib/sharding/tag.h"
#include "lib/support/units.h"
#include "test/fuzz/fuzz.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void check_mesh(Fuzz *fuzz, const AsMesh *mesh) {
  FUZZ_CHECK(mesh->axis_count >= 1 && mesh->axis_count <= AS_MAX_AXES);
  int64_t ranks = 1;
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    ranks *= mesh->sizes[axis];
    FUZZ_CHECK(ranks >= 1 && ranks <= AS_MAX_RANKS);
  }
  FUZZ_CHECK(ranks == as_mesh_group_size(mesh, as_mesh_all_axes(mesh)));

  int last[AS_MAX_AXES];
  as_mesh_coordinates(mesh, (int)ranks - 1, last);
  for (int axis = 0; axis < mesh->axis_count; axis++)
    FUZZ_CHECK(last[axis] == mesh->sizes[axis] - 1);

  AsMesh again;
  FUZZ_CHECK(as_mesh_parse(&again, as_mesh_format(mesh, &fuzz->arena), NULL, &fuzz->diag));
  FUZZ_CHECK(memcmp(mesh, &again, sizeof again) == 0);
}

static void check_axes(Fuzz *fuzz, const AsMesh *mesh, const char *text) {
  AsAxes axes, again;
  if (!as_axes_parse(mesh, text, &axes))
    return;
  FUZZ_CHECK(axes != 0 && (axes & ~as_mesh_all_axes(mesh)) == 0);
  FUZZ_CHECK(as_axes_parse(mesh, as_axes_format(mesh, axes, &fuzz->arena), &again));
  FUZZ_CHECK(again == axes);
}

static void check_tag(Fuzz *fuzz, const AsMesh *mesh, const char *text) {
  AsTag tag = {.replicated = as_mesh_all_axes(mesh)};
  const char *fault = as_tag_parse(&tag, text, mesh, &fuzz->arena);
  FUZZ_CHECK(!fault || *fault);
  FUZZ_CHECK(as_tag_axes(&tag) == as_mesh_all_axes(mesh));
  FUZZ_CHECK(tag.fully_sharded + tag.replicated + tag.manual == as_tag_axes(&tag));
}

static void check_size(Fuzz *fuzz, const char *text) {
  int64_t bytes, again;
  if (!as_bytes_parse(text, &bytes))
    return;
  FUZZ_CHECK(bytes > 0);
  FUZZ_CHECK(as_bytes_parse(as_arena_format(&fuzz->arena, "%" PRId64, bytes), &again));
  FUZZ_CHECK(again == bytes);
  // What is shown is rounded to a tenth of its unit. EiB is shown but not read.
  if (as_bytes_parse(as_bytes_format(bytes, &fuzz->arena), &again))
    FUZZ_CHECK(imaxabs(again - bytes) <= bytes / 19);
}

static void check_time(Fuzz *fuzz, const char *text) {
  double seconds, again;
  if (!as_seconds_parse(text, &seconds))
    return;
  FUZZ_CHECK(seconds > 0 && isfinite(seconds));
  FUZZ_CHECK(as_seconds_parse(as_number_format(seconds, &fuzz->arena), &again) && again == seconds);
}

void fuzz_run(Fuzz *fuzz) {
  AsMesh mesh;
  if (!fuzz_accepted(fuzz, as_mesh_parse(&mesh, fuzz_line(fuzz), "--mesh", &fuzz->diag)))
    return;
  check_mesh(fuzz, &mesh);
  check_axes(fuzz, &mesh, fuzz_line(fuzz));
  check_tag(fuzz, &mesh, fuzz_line(fuzz));
  check_size(fuzz, fuzz_line(fuzz));
  check_time(fuzz, fuzz_line(fuzz));
}
