// A file is a magic string, a version, the length of a header, the header as a Python dict, and the
// elements. It is mapped, so a rank reads only the pages of its own shard.

#include "tools/autoshard-run/npy.h"

#include "lib/support/text.h"
#include "tools/autoshard-run/runtime/element.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, PREFIX_BYTES = MAGIC_BYTES + 4, ALIGNMENT = 64 };

static const char *const descriptions[AS_DTYPE_COUNT] = {
    [AS_BOOL] = "|b1", [AS_U8] = "|u1",  [AS_I8] = "|i1",  [AS_U16] = "<u2",   [AS_I16] = "<i2",
    [AS_U32] = "<u4",  [AS_I32] = "<i4", [AS_U64] = "<u8", [AS_I64] = "<i8",   [AS_F16] = "<f2",
    [AS_F32] = "<f4",  [AS_F64] = "<f8", [AS_C64] = "<c8", [AS_C128] = "<c16",
};

static AsShape stored_shape(AsShape shape) {
  shape.dtype = shape.dtype == AS_BF16 ? AS_F32 : shape.dtype;
  return shape;
}

static const char *format_sizes(const AsShape *shape, AsArena *arena) {
  const char *text = "";
  for (int dim = 0; dim < shape->rank; dim++)
    text = as_arena_format(arena, "%s%s%" PRId64, text, dim ? ", " : "", shape->sizes[dim]);
  return as_arena_format(arena, shape->rank == 1 ? "(%s,)" : "(%s)", text);
}

typedef struct {
  AsShape shape;
  bool column_major;
  const char *data;
  size_t data_bytes;
  char *file; // mapped
  size_t file_bytes;
} Array;

// What follows a key of the header, or an empty string.
static const char *find_value(const char *header, const char *key) {
  const char *at = strstr(header, key);
  at = at ? strchr(at, ':') : NULL;
  return at ? at + 1 + strspn(at + 1, " ") : "";
}

static bool read_dtype(AsShape *shape, const char *text) {
  for (int dtype = 0; *text && dtype < AS_DTYPE_COUNT; dtype++) {
    const char *name = descriptions[dtype];
    if (name && strncmp(text + 1, name, strlen(name)) == 0 && text[1 + strlen(name)] == text[0]) {
      shape->dtype = dtype;
      return true;
    }
  }
  return false;
}

static bool read_sizes(AsShape *shape, const char *text) {
  if (*text++ != '(')
    return false;
  for (text += strspn(text, " "); *text != ')'; text += strspn(text, ", ")) {
    char *end;
    int64_t size = strtoll(text, &end, 10);
    if (end == text || size < 0 || shape->rank == AS_MAX_DIMS)
      return false;
    shape->sizes[shape->rank++] = size;
    text = end;
  }
  return true;
}

// Returns what is wrong with the file, or NULL.
static const char *parse(Array *array, const char *file, size_t bytes, AsArena *arena) {
  if (bytes < PREFIX_BYTES + 2 || memcmp(file, magic, MAGIC_BYTES) != 0)
    return "it is not a .npy file";
  int version = (unsigned char)file[MAGIC_BYTES];
  if (version < 1 || version > 3)
    return as_arena_format(arena, "version %d of the .npy format is unknown", version);
  size_t width = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + width, length = 0;
  for (size_t i = 1; i <= width; i++)
    length = length << 8 | (unsigned char)file[start - i];
  if (length > bytes - start)
    return "it ends within its header";
  const char *header = as_arena_string(arena, file + start, length);
  array->column_major = find_value(header, "fortran_order")[0] == 'T';
  array->data = file + start + length;
  array->data_bytes = bytes - start - length;
  if (!read_dtype(&array->shape, find_value(header, "descr")))
    return "its elements are not little-endian numbers or booleans";
  if (!read_sizes(&array->shape, find_value(header, "shape")))
    return "its shape is malformed";
  return as_shape_is_valid(&array->shape) ? NULL : "its tensor is over the limit of 1 PiB";
}

typedef struct {
  const Array *array;
  AsDtype dtype;
  char *packed;
} Loader;

static int64_t column_major_index(const AsShape *shape, int64_t index) {
  int64_t flipped = 0;
  for (int dim = shape->rank - 1; dim >= 0; index /= shape->sizes[dim--])
    flipped = flipped * shape->sizes[dim] + index % shape->sizes[dim];
  return flipped;
}

static void load_run(void *context, int64_t index, int64_t packed, int64_t count) {
  const Loader *loader = context;
  const Array *array = loader->array;
  int64_t bytes = as_dtypes[array->shape.dtype].bytes;
  int64_t hop = array->column_major || loader->dtype == AS_BF16 ? 1 : count;
  for (int64_t i = 0; i < count; i += hop) {
    int64_t at = array->column_major ? column_major_index(&array->shape, index + i) : index + i;
    if (loader->dtype == AS_BF16) {
      float value;
      memcpy(&value, array->data + at * bytes, sizeof value);
      as_element_write(AS_BF16, loader->packed, packed + i, value);
    } else {
      memcpy(loader->packed + (packed + i) * bytes, array->data + at * bytes,
             (size_t)(hop * bytes));
    }
  }
}

static const char *load(Array array, const AsPart *part, char *packed, const char *subject,
                        AsArena *arena) {
  AsShape wanted = stored_shape(part->within);
  if (memcmp(&array.shape, &wanted, sizeof wanted) != 0)
    return as_arena_format(arena, "it holds %s of shape %s, and %s takes %s of shape %s",
                           as_dtypes[array.shape.dtype].name, format_sizes(&array.shape, arena),
                           subject, as_dtypes[wanted.dtype].name, format_sizes(&wanted, arena));
  if (!array.data || array.data_bytes < (size_t)as_shape_bytes(&wanted))
    return "it ends before its last element";
  as_part_visit(part, load_run, &(Loader){&array, part->within.dtype, packed});
  return NULL;
}

// Returns what is wrong with the file, or NULL. Either way, call `close_array`.
static const char *open_array(Array *array, const char *path, AsArena *arena) {
  int file = open(path, O_RDONLY | O_NONBLOCK);
  struct stat status;
  const char *fault = NULL;
  *array = (Array){.file = MAP_FAILED};
  if (file < 0 || fstat(file, &status) != 0) {
    fault = as_arena_format(arena, "cannot read it: %s", strerror(errno));
  } else {
    array->file_bytes = (size_t)status.st_size;
    array->file = mmap(NULL, array->file_bytes, PROT_READ, MAP_PRIVATE, file, 0);
    fault = array->file == MAP_FAILED ? "it is not a .npy file"
                                      : parse(array, array->file, array->file_bytes, arena);
  }
  if (file >= 0)
    close(file);
  return fault;
}

static bool close_array(const Array *array, const char *path, const char *fault, AsDiag *diag) {
  if (array->file != MAP_FAILED)
    munmap(array->file, array->file_bytes);
  return !fault || as_diag_error(diag, path, "%s", fault);
}

bool as_npy_read_shape(const char *path, AsShape *shape, AsDiag *diag) {
  Array array;
  const char *fault = open_array(&array, path, &diag->arena);
  *shape = array.shape;
  return close_array(&array, path, fault, diag);
}

bool as_npy_read(const char *path, const AsPart *part, char *packed, const char *subject,
                 AsDiag *diag) {
  Array array;
  const char *fault = open_array(&array, path, &diag->arena);
  return close_array(&array, path, fault ? fault : load(array, part, packed, subject, &diag->arena),
                     diag);
}

void as_npy_write(FILE *stream, const AsShape *shape, const char *data) {
  AsArena arena = {0};
  const char *header =
      as_arena_format(&arena, "{'descr': '%s', 'fortran_order': False, 'shape': %s, }",
                      descriptions[stored_shape(*shape).dtype], format_sizes(shape, &arena));
  int length =
      ((int)strlen(header) + PREFIX_BYTES + ALIGNMENT) / ALIGNMENT * ALIGNMENT - PREFIX_BYTES;
  fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, length & 0xff, length >> 8, length - 1, header);
  as_arena_release(&arena);

  if (shape->dtype != AS_BF16) {
    fwrite(data, 1, (size_t)as_shape_bytes(shape), stream);
    return;
  }
  for (int64_t i = 0; i < as_shape_elements(shape); i++)
    fwrite(&(float){(float)as_element_read(AS_BF16, data, i)}, sizeof(float), 1, stream);
}
