// Wraps libxml2 for files that come from elsewhere. The parser loads no DTD and stops at the first
// entity or attribute declaration. While it runs, the thread's error handler is ours, so that
// libxml2 prints nothing and its first error becomes a diagnostic.

#include "lib/support/xml.h"

#include <libxml/parser.h>
#include <libxml/xmlschemas.h>
#include <libxml/xmlschemastypes.h>
#include <string.h>

// libxml2 takes time that is quadratic in the attributes of an element.
enum { MAX_ATTRIBUTES = 256 };

#if LIBXML_VERSION >= 21200
typedef const xmlError ReportedError;
#else
typedef xmlError ReportedError;
#endif

typedef struct {
  AsXml *xml;
  const char *message; // of the first error
  int line;
  xmlStructuredErrorFunc previous_handler;
  void *previous_context;
} Capture;

// libxml2 builds its tables on first use, with no lock, so they are built before any thread can.
__attribute__((constructor)) static void start_libxml2(void) {
  xmlInitParser();
  xmlSchemaInitTypes();
}

static void keep_error(Capture *capture, int line, const char *message) {
  if (capture->message)
    return;
  capture->line = line;
  capture->message = as_arena_string(&capture->xml->arena, message, strcspn(message, "\n"));
}

static void on_error(void *context, ReportedError *error) {
  if (error->level >= XML_ERR_ERROR && error->message)
    keep_error(context, error->line, error->message);
}

static void begin_capture(Capture *capture, AsXml *xml) {
  xmlInitParser();
  *capture = (Capture){.xml = xml,
                       .previous_handler = xmlStructuredError,
                       .previous_context = xmlStructuredErrorContext};
  xmlSetStructuredErrorFunc(capture, on_error);
}

static const char *place_of_line(AsXml *xml, long line) {
  return line > 0 && xml->place ? as_arena_format(&xml->arena, "%s:%ld", xml->place, line)
                                : xml->place;
}

static bool end_capture(Capture *capture, bool ok, const char *failure) {
  xmlSetStructuredErrorFunc(capture->previous_context, capture->previous_handler);
  if (ok && !capture->message)
    return true;
  return as_diag_error(capture->xml->diag, place_of_line(capture->xml, capture->line), "%s: %.300s",
                       failure, capture->message ? capture->message : "it is empty");
}

static void on_entity(void *context, const xmlChar *name, int type, const xmlChar *public_id,
                      const xmlChar *system_id, xmlChar *content) {
  (void)name, (void)type, (void)public_id, (void)system_id, (void)content;
  xmlParserCtxt *parser = context;
  keep_error(parser->_private, parser->input->line, "entity declarations are not allowed");
  xmlStopParser(parser);
}

static void on_attribute_list(void *context, const xmlChar *element, const xmlChar *name, int type,
                              int use, const xmlChar *value, xmlEnumeration *choices) {
  (void)element, (void)name, (void)type, (void)use, (void)value;
  xmlFreeEnumeration(choices);
  xmlParserCtxt *parser = context;
  keep_error(parser->_private, parser->input->line, "attribute declarations are not allowed");
  xmlStopParser(parser);
}

// Counts the quoted values in each tag, before the parser has spent any time on them.
static void check_attributes(Capture *capture, const char *text, size_t bytes) {
  int line = 1, count = -1; // outside a tag
  char quote = 0;
  for (const char *c = text; c < text + bytes && count <= MAX_ATTRIBUTES; c++) {
    line += *c == '\n';
    if (*c == '<') {
      count = 0;
      quote = 0;
    } else if (quote) {
      quote = *c == quote ? 0 : quote;
    } else if (*c == '>' || *c == '!') {
      count = -1;
    } else if (count >= 0 && (*c == '"' || *c == '\'')) {
      quote = *c;
      count++;
    }
  }
  if (count > MAX_ATTRIBUTES)
    keep_error(capture, line,
               as_arena_format(&capture->xml->arena, "an element has more than %d attributes",
                               MAX_ATTRIBUTES));
}

bool as_xml_parse(AsXml *xml, const char *text, size_t bytes, const char *place, AsDiag *diag) {
  *xml = (AsXml){.place = place, .diag = diag};
  Capture capture;
  begin_capture(&capture, xml);
  check_attributes(&capture, text, bytes);
  xmlParserCtxt *parser = xmlNewParserCtxt();
  if (parser && bytes > 0 && !capture.message) {
    parser->_private = &capture;
    parser->sax->entityDecl = on_entity;
    parser->sax->attributeDecl = on_attribute_list;
    parser->sax->externalSubset = NULL;
    xml->doc = xmlCtxtReadMemory(parser, text, (int)bytes, NULL, NULL,
                                 XML_PARSE_NONET | XML_PARSE_BIG_LINES);
    xml->root = xmlDocGetRootElement(xml->doc);
  }
  xmlFreeParserCtxt(parser);
  return end_capture(&capture, xml->root != NULL, "cannot read this as XML");
}

bool as_xml_validate(AsXml *xml, const char *schema_text) {
  Capture capture;
  begin_capture(&capture, xml);
  xmlSchemaParserCtxt *parser = xmlSchemaNewMemParserCtxt(schema_text, (int)strlen(schema_text));
  xmlSchema *schema = xmlSchemaParse(parser);
  xmlSchemaValidCtxt *validator = schema ? xmlSchemaNewValidCtxt(schema) : NULL;
  bool valid = validator && xmlSchemaValidateDoc(validator, xml->doc) == 0;
  xmlSchemaFreeValidCtxt(validator);
  xmlSchemaFree(schema);
  xmlSchemaFreeParserCtxt(parser);
  return end_capture(&capture, valid,
                     as_arena_format(&xml->arena, "not a valid %s", (const char *)xml->root->name));
}

void as_xml_release(AsXml *xml) {
  xmlFreeDoc(xml->doc);
  as_arena_release(&xml->arena);
}

bool as_xml_is(const xmlNode *node, const char *name) {
  return node && node->type == XML_ELEMENT_NODE && strcmp((const char *)node->name, name) == 0;
}

xmlNode *as_xml_child(const xmlNode *node, const char *name) {
  xmlNode *child = node ? node->children : NULL;
  while (child && !as_xml_is(child, name))
    child = child->next;
  return child;
}

xmlNode *as_xml_next(const xmlNode *top, xmlNode *node) {
  xmlNode *next = xmlFirstElementChild(node);
  for (; !next && node != top; node = node->parent)
    next = xmlNextElementSibling(node);
  return next;
}

const char *as_xml_attribute(const xmlNode *node, const char *name) {
  // Without entities, a value is a single piece of text.
  for (const xmlAttr *a = node ? node->properties : NULL; a; a = a->next)
    if (strcmp((const char *)a->name, name) == 0)
      return a->children && a->children->content ? (const char *)a->children->content : "";
  return NULL;
}

bool as_xml_attribute_is(const xmlNode *node, const char *name, const char *value) {
  const char *found = as_xml_attribute(node, name);
  return found && strcmp(found, value) == 0;
}

const char *as_xml_text(AsXml *xml, const xmlNode *node) {
  char *content = (char *)xmlNodeGetContent(node);
  const char *copy = content ? as_arena_string(&xml->arena, content, strlen(content)) : "";
  xmlFree(content);
  return copy;
}

const char *as_xml_place(AsXml *xml, const xmlNode *node) {
  return place_of_line(xml, xmlGetLineNo(node));
}
