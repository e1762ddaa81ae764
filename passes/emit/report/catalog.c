// A layout is {placement, dtype, shape, bytes, cuts}. Each of its cuts is [dim, outer, number]:
// seen as [outer, size, inner], the dimension is cut on `size`. The cut of that number is {size,
// axes, parts}, with an [offset, size] for each combination of coordinates on those axes, in
// row-major order. So the page draws shards without knowing how they are chosen.

#include "passes/emit/report/catalog.h"

#include "lib/search/graph.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// A cut into more has no `parts`, and the page says that it cannot draw it.
enum { MAX_PARTS = 1 << 14 };

// Releases `json`.
static int add_item(AsCatalog *catalog, AsCatalogList *list, AsText *json) {
  bool added;
  AsMapEntry *entry =
      as_map_insert(&list->numbers, catalog->arena, json->data, json->length, &added);
  if (added) {
    entry->integer = list->items.count;
    *AS_PUSH(catalog->arena, &list->items) = entry->key;
  }
  as_text_release(json);
  return (int)entry->integer;
}

int as_catalog_string(AsCatalog *catalog, const char *string) {
  if (!string)
    return AS_NONE;
  AsText json = {0};
  as_text_quote(&json, string, strlen(string));
  return add_item(catalog, &catalog->strings, &json);
}

int as_catalog_module(AsCatalog *catalog, const char *path) {
  if (!path)
    return AS_NONE;
  bool added;
  AsMapEntry *entry =
      as_map_insert(&catalog->module_numbers, catalog->arena, path, strlen(path), &added);
  if (added) {
    entry->integer = catalog->modules.count;
    AS_PUSH(catalog->arena, &catalog->modules)->path = entry->key;
  }
  return (int)entry->integer;
}

// Describes the span that `first` shards, together with the axes nested in it.
static int add_cut(AsCatalog *catalog, const AsMesh *mesh, const AsPlacement *placement,
                   int first) {
  AsAxes nest = as_placement_nest(placement, first);
  int64_t size = placement->axes[first].span.size;
  AsPlacement alone = {0};
  AsText json = {0};
  as_text_print(&json, "{\"size\":%" PRId64 ",\"axes\":[", size);
  for (int axis = first; nest >> axis; axis++) {
    if (nest >> axis & 1) {
      alone.axes[axis] = placement->axes[axis];
      alone.axes[axis].dim = 0;
      alone.axes[axis].span.outer = 1;
      as_text_print(&json, "%s%d", axis > first ? "," : "", axis);
    }
  }
  as_text_put(&json, "],\"parts\":[");
  int count = as_mesh_group_size(mesh, nest);
  for (int part = 0; part < count && count <= MAX_PARTS; part++) {
    int coordinates[AS_MAX_AXES] = {0};
    for (int axis = mesh->axis_count - 1, rest = part; axis >= 0; axis--) {
      int radix = nest >> axis & 1 ? mesh->sizes[axis] : 1;
      coordinates[axis] = rest % radix;
      rest /= radix;
    }
    AsRange range = as_placement_range(&alone, mesh, 0, size, coordinates);
    as_text_print(&json, "%s[%" PRId64 ",%" PRId64 "]", part ? "," : "", range.offset, range.size);
  }
  as_text_put(&json, "]}");
  return add_item(catalog, &catalog->cuts, &json);
}

static int add_layout(AsCatalog *catalog, AsLayouts *layouts, int layout) {
  const AsShape *shape = &layouts->example;
  AsPlacement example =
      as_example_placement(&layouts->machine->sizes, &as_layouts_get(layouts, layout)->placement);
  const AsPlacement *placement = &example;
  AsText json = {0};
  as_text_print(&json, "{\"placement\":\"%s\",\"dtype\":\"%s\",\"bytes\":%" PRId64 ",\"shape\":[",
                as_layouts_text(layouts, layout), as_dtypes[shape->dtype].name,
                as_shape_bytes(shape));
  for (int dim = 0; dim < shape->rank; dim++)
    as_text_print(&json, "%s%" PRId64, dim ? "," : "", shape->sizes[dim]);
  as_text_put(&json, "],\"cuts\":[");
  const char *separator = "";
  for (AsAxes left = as_placement_axes(placement, AS_SHARD); left; separator = ",") {
    int first = __builtin_ctz(left);
    as_text_print(&json, "%s[%d,%" PRId64 ",%d]", separator, placement->axes[first].dim,
                  placement->axes[first].span.outer,
                  add_cut(catalog, &layouts->machine->mesh, placement, first));
    left &= ~as_placement_nest(placement, first);
  }
  as_text_put(&json, "]}");
  return add_item(catalog, &catalog->layouts, &json);
}

int as_catalog_layout(AsCatalog *catalog, AsLayouts *layouts, int layout) {
  intptr_t key[] = {(intptr_t)layouts, layout};
  bool added;
  AsMapEntry *entry =
      as_map_insert(&catalog->known_layouts, catalog->arena, key, sizeof key, &added);
  if (added)
    entry->integer = add_layout(catalog, layouts, layout);
  return (int)entry->integer;
}

static void write_list(AsText *text, const char *key, const AsCatalogList *list) {
  as_text_print(text, ",\n\"%s\":[", key);
  for (int i = 0; i < list->items.count; i++)
    as_text_print(text, "%s%s", i ? "," : "", list->items.items[i]);
  as_text_put(text, "]");
}

void as_catalog_write(AsCatalog *catalog, AsText *text) {
  as_text_put(text, "\"modules\":[");
  for (int i = 0; i < catalog->modules.count; i++) {
    const AsCatalogModule *module = &catalog->modules.items[i];
    as_text_put(text, i ? ",[" : "[");
    as_text_quote(text, module->path, strlen(module->path));
    as_text_print(text, ",%d,%.0f]", as_catalog_string(catalog, module->class_name),
                  fmin(module->compute_seconds * 1e9, 1e18));
  }
  as_text_put(text, "]");
  write_list(text, "strings", &catalog->strings);
  write_list(text, "cuts", &catalog->cuts);
  write_list(text, "layouts", &catalog->layouts);
}
