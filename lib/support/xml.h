// A parsed XML document, with errors that point into it.

#pragma once

#include "lib/support/diag.h"

#include <libxml/tree.h>

typedef struct {
  xmlDoc *doc;
  xmlNode *root;
  const char *place;
  AsDiag *diag;
  AsArena arena; // for whatever lives as long as the document
} AsXml;

// Reads nothing but `text`: no DTD, entity or network. Release `xml` whether or not this succeeds.
bool as_xml_parse(AsXml *xml, const char *text, size_t bytes, const char *place, AsDiag *diag);
bool as_xml_validate(AsXml *xml, const char *schema_text);
void as_xml_release(AsXml *xml);

bool as_xml_is(const xmlNode *node, const char *name);
// The first child element of that name, or NULL.
xmlNode *as_xml_child(const xmlNode *node, const char *name);
// The element after `node` in document order, among those within `top`; NULL after the last.
xmlNode *as_xml_next(const xmlNode *top, xmlNode *node);

// Returns NULL if `node` is NULL or lacks the attribute.
const char *as_xml_attribute(const xmlNode *node, const char *name);
bool as_xml_attribute_is(const xmlNode *node, const char *name, const char *value);
// The text within an element.
const char *as_xml_text(AsXml *xml, const xmlNode *node);

// "file:line".
const char *as_xml_place(AsXml *xml, const xmlNode *node);
#define as_xml_error(xml, node, ...)                                                               \
  as_diag_error((xml)->diag, as_xml_place(xml, node), __VA_ARGS__)
