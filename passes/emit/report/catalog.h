// The things that the page's data refers to by number, each written once: strings, modules, and
// the ways that tensors lie on the mesh.

#pragma once

#include "passes/analysis/pass.h"

// A JSON array without repeats.
typedef struct {
  AsMap numbers;
  AS_LIST(const char *) items;
} AsCatalogList;

typedef struct {
  const char *path, *class_name;
  double compute_seconds;
} AsCatalogModule;

// Zeroed but for the arena, it is empty.
typedef struct {
  AsArena *arena;
  AsCatalogList strings, cuts, layouts;
  AsMap known_layouts, module_numbers;
  AS_LIST(AsCatalogModule) modules;
} AsCatalog;

// Each of these returns a number, or AS_NONE for NULL.
int as_catalog_string(AsCatalog *catalog, const char *string);
int as_catalog_module(AsCatalog *catalog, const char *path);
int as_catalog_layout(AsCatalog *catalog, AsLayouts *layouts, int layout);

// Writes the members "modules", "strings", "cuts" and "layouts" of an object.
void as_catalog_write(AsCatalog *catalog, AsText *text);
