// The input is a .npy file. Its shape is read, and then the part that the last of three ranks
// holds.

#include "test/fuzz/fuzz.h"
#include "tools/autoshard-run/npy.h"

#include <sys/mman.h>
#include <unistd.h>

enum { MAX_READ_BYTES = 1 << 20 };

static void read_part(Fuzz *fuzz, const char *path, const AsShape *shape) {
  AsMesh mesh;
  FUZZ_CHECK(as_mesh_parse(&mesh, "x=3", NULL, &fuzz->diag));
  AsPlacement placement = {0};
  if (shape->rank > 0 && shape->sizes[0] > 0)
    placement.axes[0] = as_entry_shard(0, (AsSpan){1, shape->sizes[0]});
  AsPart part = as_part_held(shape, &placement, &mesh, (int[]){2}, &fuzz->arena);
  char *packed = AS_NEW(&fuzz->arena, char, as_shape_bytes(&part.shape));
  if (fuzz_accepted(fuzz, as_npy_read(path, &part, packed, "x", &fuzz->diag)))
    FUZZ_CHECK((size_t)as_shape_bytes(shape) < fuzz->bytes);
}

void fuzz_run(Fuzz *fuzz) {
  int file = memfd_create("npy", 0);
  FUZZ_CHECK(file >= 0 && write(file, fuzz->data, fuzz->bytes) == (ssize_t)fuzz->bytes);
  const char *path = as_arena_format(&fuzz->arena, "/proc/self/fd/%d", file);
  AsShape shape;
  if (fuzz_accepted(fuzz, as_npy_read_shape(path, &shape, &fuzz->diag)) &&
      as_shape_bytes(&shape) <= MAX_READ_BYTES)
    read_part(fuzz, path, &shape);
  close(file);
}
