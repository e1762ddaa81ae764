// Opens the zip, and parses the graph and the two tables that say where tensors are stored. No
// other entry is unpacked. A file of another kind is recognised, so that the error can say what to
// do about it.

#include "passes/import/program.h"

#include <inttypes.h>
#include <string.h>
#include <zip.h>

enum { SCHEMA_MAJOR = 8, MAX_ENTRY_BYTES = 1 << 30 };

static const char export_hint[] =
    "save the model with torch.export.save(torch.export.export(model, args), 'model.pt2')";

typedef struct {
  AsPt2Program *p;
  zip_t *zip;
  const char *root;  // the folder that holds everything, with its slash
  const char *model; // its name, which is "model" unless package_pt2 gave it another
} Archive;

static bool starts_with(const void *data, size_t bytes, const char *prefix) {
  return bytes >= strlen(prefix) && memcmp(data, prefix, strlen(prefix)) == 0;
}

static bool ends_with(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

static bool refuse_non_zip(AsPt2Program *p, const unsigned char *data, size_t bytes,
                           const char *cause) {
  if (bytes == 0)
    return as_pt2_error(p, "the file is empty");
  if (starts_with(data, bytes, "PK"))
    return as_pt2_error(p, "the archive is truncated or corrupt (%s)", cause);
  if (starts_with(data, bytes,
                  "\xfd"
                  "7zXZ") ||
      starts_with(data, bytes, "\x1f\x8b") || starts_with(data, bytes, "\x28\xb5\x2f\xfd") ||
      starts_with(data, bytes, "BZh"))
    return as_pt2_refuse(p, "unpack it first", "the file is compressed as a whole");
  if (starts_with(data, bytes, "\x80\x02\x8a\x0a\x6c\xfc"))
    return as_pt2_refuse(p, export_hint, "this is a torch.save file, not a torch.export archive");
  if (bytes > 1 && data[0] == 0x80 && data[1] >= 2 && data[1] <= 5)
    return as_pt2_refuse(p, export_hint, "this is a pickle, not a torch.export archive");
  // Safetensors opens with the length of its JSON header, in eight bytes.
  if (bytes > 9 && data[7] == 0 && starts_with(data + 8, bytes - 8, "{\""))
    return as_pt2_refuse(p, export_hint, "this is a safetensors file, which holds no graph");
  // ONNX opens with protobuf field 1, a small version number, and then a string or the graph.
  if (bytes > 2 && data[0] == 0x08 && data[1] < 0x20 && (data[2] & 7) == 2)
    return as_pt2_refuse(p, export_hint, "this looks like ONNX, not a torch.export archive");
  return as_pt2_refuse(p, export_hint, "this is not a torch.export archive: it is no zip file");
}

static const char *entry_name(const Archive *a, zip_int64_t index) {
  const char *name = zip_get_name(a->zip, index, ZIP_FL_ENC_RAW);
  return name ? name : "";
}

static bool refuse_other_zip(const Archive *a) {
  bool is_pickle = false, is_script = false;
  for (zip_int64_t i = 0; i < zip_get_num_entries(a->zip, 0); i++) {
    const char *name = entry_name(a, i);
    if (strstr(name, "data/aotinductor/"))
      return as_pt2_refuse(
          a->p, export_hint,
          "this is an AOTInductor package, which holds compiled code but no graph");
    if (ends_with(name, "serialized_exported_program.json"))
      return as_pt2_refuse(a->p, "load it and save it again with a current PyTorch",
                           "this archive has the layout of PyTorch 2.7 or older");
    is_pickle |= ends_with(name, "data.pkl");
    is_script |= ends_with(name, "constants.pkl");
  }
  if (is_pickle)
    return as_pt2_refuse(a->p, export_hint, "this is a %s file, not a torch.export archive",
                         is_script ? "TorchScript" : "torch.save");
  return as_pt2_refuse(a->p, export_hint, "the zip file holds no models/model.json");
}

// Returns NAME if the entry is models/NAME.json, at the top or in one folder.
static const char *model_name(Archive *a, const char *entry) {
  const char *slash = strchr(entry, '/');
  const char *rest = starts_with(entry, strlen(entry), "models/") && slash == strrchr(entry, '/')
                         ? entry
                     : slash ? slash + 1
                             : "";
  if (!starts_with(rest, strlen(rest), "models/") || !ends_with(rest, ".json"))
    return NULL;
  const char *name = rest + strlen("models/");
  if (strchr(name, '/') || *name == '.')
    return NULL;
  a->root = as_arena_string(&a->p->arena, entry, rest - entry);
  return as_arena_string(&a->p->arena, name, strlen(name) - strlen(".json"));
}

static bool find_model(Archive *a) {
  int count = 0;
  for (zip_int64_t i = 0; i < zip_get_num_entries(a->zip, 0); i++) {
    const char *name = model_name(a, entry_name(a, i));
    if (!name)
      continue;
    a->model = name;
    count++;
    if (strcmp(name, "model") == 0)
      return true;
  }
  if (count > 1)
    return as_pt2_refuse(a->p, export_hint,
                         "the archive holds %d models, and none is named 'model'", count);
  return count == 1 || refuse_other_zip(a);
}

static bool find_entry(const Archive *a, const char *name, zip_stat_t *entry) {
  const char *path = as_arena_format(&a->p->arena, "%s%s", a->root, name);
  return zip_stat(a->zip, path, 0, entry) == 0;
}

// Reads one byte more than the entry claims: that finds a false size, and checks the CRC.
static bool unpack(const Archive *a, const zip_stat_t *entry, char *text) {
  zip_file_t *file = zip_fopen_index(a->zip, entry->index, 0);
  if (!file)
    return as_pt2_error(a->p, "cannot unpack it (%s)", zip_strerror(a->zip));
  zip_uint64_t total = 0;
  zip_int64_t got;
  while ((got = zip_fread(file, text + total, entry->size + 1 - total)) > 0)
    total += got;
  if (got < 0 || total != entry->size)
    as_pt2_report(a->p, NULL, "it is corrupt (%s)",
                  got < 0 ? zip_file_strerror(file) : "its size is not the one recorded");
  zip_fclose(file);
  return !a->p->failed;
}

static const AsJson *read_json(const Archive *a, const char *name) {
  AsPt2Program *p = a->p;
  zip_stat_t entry;
  as_pt2_set_subject(p, "entry", name);
  if (!find_entry(a, name, &entry))
    return NULL;
  if (entry.size > MAX_ENTRY_BYTES) {
    as_pt2_report(p, NULL, "it unpacks to %" PRIu64 " bytes, over the limit of 1 GiB", entry.size);
    return NULL;
  }
  char *text = AS_NEW(&p->arena, char, entry.size + 1);
  if (!unpack(a, &entry, text))
    return NULL;
  const char *error;
  const AsJson *json = as_json_parse(&p->arena, text, entry.size, &error);
  if (!json)
    as_pt2_report(p, NULL, "bad JSON at %s", error);
  return json;
}

static bool read_model(const Archive *a) {
  AsPt2Program *p = a->p;
  p->model = read_json(a, as_arena_format(&p->arena, "models/%s.json", a->model));
  const AsJson *version = as_pt2_field(p, p->model, "schema_version", AS_JSON_OBJECT);
  const AsJson *major = as_pt2_field(p, version, "major", AS_JSON_INTEGER);
  if (major && major->integer != SCHEMA_MAJOR)
    return as_pt2_refuse(p, "export the model again with PyTorch 2.14",
                         "it has schema version %" PRId64 ", but only version %d is supported",
                         major->integer, SCHEMA_MAJOR);
  return major != NULL;
}

// An archive without weights points every tensor at one empty file, which says nothing about them.
static bool read_storage_table(const Archive *a, const char *kind) {
  AsPt2Program *p = a->p;
  const AsJson *json =
      read_json(a, as_arena_format(&p->arena, "data/%s/%s_%s_config.json", kind, a->model, kind));
  const AsJson *table = json ? as_pt2_field(p, json, "config", AS_JSON_OBJECT) : NULL;
  for (int i = 0; table && i < table->count; i++) {
    const AsJson *row = &table->items[i];
    const char *file = as_pt2_string_field(p, row, "path_name");
    if (!file)
      return false;
    AsPt2Stored stored = {.file = as_arena_format(&p->arena, "data/%s/%s", kind, file),
                          .meta = as_json_get(row, "tensor_meta")};
    zip_stat_t entry;
    if (find_entry(a, stored.file, &entry) && entry.size > 0)
      as_map_insert(&p->stored, &p->arena, row->key, strlen(row->key), NULL)->pointer =
          as_arena_copy(&p->arena, &stored, 1, sizeof stored);
  }
  return !p->failed;
}

bool as_pt2_read_archive(AsPt2Program *p, const void *archive, size_t bytes) {
  Archive a = {.p = p};
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source = bytes ? zip_source_buffer_create(archive, bytes, 0, &error) : NULL;
  a.zip = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
  bool ok;
  if (a.zip) {
    ok = find_model(&a) && read_model(&a) && read_storage_table(&a, "weights") &&
         read_storage_table(&a, "constants");
    zip_discard(a.zip);
  } else {
    ok = refuse_non_zip(p, archive, bytes, zip_error_strerror(&error));
    zip_source_free(source);
  }
  zip_error_fini(&error);
  return ok;
}
