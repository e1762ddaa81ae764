// The input is a whole .pt2 archive if it starts as a zip does. Otherwise it is the JSON of a graph
// on one line, and perhaps that of the table of weights on a second, and a zip is made of them.
// What imports goes on through every pass.

#include "passes/import/import.h"
#include "test/fuzz/compile.h"

#include <string.h>
#include <zip.h>

static void add_entry(zip_t *zip, const char *name, const char *text) {
  zip_int64_t index = zip_file_add(zip, name, zip_source_buffer(zip, text, strlen(text), 0), 0);
  FUZZ_CHECK(index >= 0 && zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0);
}

static const char *make_zip(Fuzz *fuzz, size_t *bytes) {
  zip_source_t *buffer = zip_source_buffer_create(NULL, 0, 0, NULL);
  zip_t *zip = zip_open_from_source(buffer, ZIP_TRUNCATE, NULL);
  zip_source_keep(buffer);
  add_entry(zip, "m/models/model.json", fuzz_line(fuzz));
  const char *weights = fuzz_line(fuzz);
  if (*weights) {
    add_entry(zip, "m/data/weights/model_weights_config.json", weights);
    add_entry(zip, "m/data/weights/weight_0", "data");
  }
  zip_stat_t stat;
  FUZZ_CHECK(zip_close(zip) == 0 && zip_source_stat(buffer, &stat) == 0);
  char *data = AS_NEW(&fuzz->arena, char, stat.size);
  FUZZ_CHECK(zip_source_open(buffer) == 0);
  *bytes = (size_t)zip_source_read(buffer, data, stat.size);
  zip_source_close(buffer);
  zip_source_free(buffer);
  return data;
}

void fuzz_run(Fuzz *fuzz) {
  size_t bytes = fuzz->bytes;
  const char *zip = strncmp(fuzz->rest, "PK", 2) == 0 ? fuzz->data : make_zip(fuzz, &bytes);
  MlirOperation module =
      mlirModuleGetOperation(as_aten_import(fuzz_context(), zip, bytes, "m.pt2", &fuzz->diag));
  if (!fuzz_accepted(fuzz, !mlirOperationIsNull(module)))
    return;
  FUZZ_CHECK(mlirOperationVerify(module));
  fuzz_choose_settings(fuzz, module);
  if (fuzz_compile(fuzz, module))
    fuzz_check_formats(fuzz, module);
  mlirOperationDestroy(module);
}
