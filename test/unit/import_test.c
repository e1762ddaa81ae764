// Imports small archives that are built in memory. A graph is written as statements:
//
//   parameter w:4x6; input x:4x6/1,4@13; y:4x6 = add.Tensor self=%x other=1; user_output y
//
// A type is sizes, then strides if they are not contiguous, then a dtype code if it is not float32.
// An argument is %tensor, an integer, a list of integers, or raw JSON with ' for ". A name that
// starts with * is passed by keyword, and # starts the node's metadata.

#include "passes/import/import.h"

#include "test/unit/suite.h"

#include <mlir-c/RegisterEverything.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

typedef struct {
  const char *graph;
  const char *expected;  // pieces of the IR and the messages, in order, with ... between them
  const char *from, *to; // an edit to the graph's JSON
  const char *weights;   // the table of stored weights; the file "w0" has data and "none" is empty
  const char *absent;
} Case;

typedef struct {
  AsArena *arena;
  const char *inputs, *outputs, *input_specs, *output_specs, *nodes, *tensors;
} Graph;

#define ADD(g, list, format, ...)                                                                  \
  ((list) = as_arena_format((g)->arena, "%s%s" format, list, *(list) ? "," : "", __VA_ARGS__))

// Describes "name:type", and returns a reference to it.
static const char *describe(Graph *g, char *text) {
  const char *name = strsep(&text, ":"), *sizes = "", *strides = "";
  long size[16], stride = 1;
  int rank = 0;
  for (; *text && *text != '/' && *text != '@'; text += *text == 'x', rank++) {
    size[rank] = strtol(text, &text, 10);
    ADD(g, sizes, "{'as_int':%ld}", size[rank]);
  }
  for (int d = rank - 1; *text != '/' && d >= 0; stride *= size[d--])
    strides = as_arena_format(g->arena, "{'as_int':%ld}%s%s", stride, *strides ? "," : "", strides);
  while (*text == '/' || *text == ',')
    ADD(g, strides, "{'as_int':%ld}", strtol(text + 1, &text, 10));
  ADD(g, g->tensors, "'%s':{'dtype':%s,'sizes':[%s],'strides':[%s]}", name, *text ? text + 1 : "7",
      sizes, strides);
  return as_arena_format(g->arena, "{'as_tensor':{'name':'%s'}}", name);
}

static void add_node(Graph *g, char *results, char *rest) {
  const char *outputs = "", *inputs = "", *metadata = "{}";
  while (rest && *results != '=') {
    ADD(g, outputs, "%s", describe(g, results));
    results = strsep(&rest, " ");
  }
  const char *op = rest ? strsep(&rest, " ") : "";
  while (rest && *rest != '#') {
    char *value = strsep(&rest, " "), *name = strsep(&value, "=");
    const char *json =
        *value == '%' ? as_arena_format(g->arena, "{'as_tensor':{'name':'%s'}}", value + 1)
        : *value == '{'
            ? value
            : as_arena_format(g->arena, "{'as_int%s':%s}", *value == '[' ? "s" : "", value);
    ADD(g, inputs, "{'name':'%s','arg':%s,'kind':%d}", name + (*name == '*'), json,
        1 + (*name == '*'));
  }
  if (rest)
    metadata = rest + 1;
  bool is_aten = *op != '.';
  ADD(g, g->nodes, "{'target':'torch.ops%s%s%s','inputs':[%s],'outputs':[%s],'metadata':%s}",
      is_aten ? ".aten." : "", op, strchr(op, '.') ? "" : ".default", inputs, outputs, metadata);
}

static void add_statement(Graph *g, char *rest) {
  char *word = strsep(&rest, " ");
  if (!rest)
    abort();
  if (strcmp(word, "input") == 0) {
    const char *input = *rest == '{' ? rest : describe(g, rest);
    ADD(g, g->inputs, "%s", input);
    ADD(g, g->input_specs, "{'user_input':{'arg':%s}}", input);
  } else if (strcmp(word, "parameter") == 0 || strcmp(word, "buffer") == 0) {
    ADD(g, g->inputs, "%s", describe(g, rest));
    ADD(g, g->input_specs, "{'%s':{'arg':{'name':'%s'},'%s_name':'%s'}}", word, rest, word, rest);
  } else if (strchr(word, ':') || *word == '=') {
    add_node(g, word, rest);
  } else {
    const char *name = strsep(&rest, " ");
    ADD(g, g->outputs, "%s",
        *name == '{' ? name : as_arena_format(g->arena, "{'as_tensor':{'name':'%s'}}", name));
    ADD(g, g->output_specs, "{'%s':{'arg':{'name':'%s'},'parameter_name':'%s'}}", word,
        *name == '{' ? "" : name, rest ? rest : "");
  }
}

static char *quote(AsArena *arena, const char *text) {
  char *json = as_arena_string(arena, text, strlen(text));
  for (char *c = json; (c = strchr(c, '\''));)
    *c = '"';
  return json;
}

static const char *model_json(AsArena *arena, const Case *c) {
  Graph g = {arena, "", "", "", "", "", ""};
  for (char *text = as_arena_string(arena, c->graph, strlen(c->graph)), *next; text; text = next) {
    next = strstr(text, "; ");
    if (next) {
      *next = 0;
      next += 2;
    }
    add_statement(&g, text);
  }
  const char *json = as_arena_format(
      arena,
      "{'schema_version':{'major':8},'graph_module':{'graph':{'inputs':[%s],'outputs':[%s],"
      "'nodes':[%s],'tensor_values':{%s},'sym_int_values':{}},"
      "'signature':{'input_specs':[%s],'output_specs':[%s]}}}",
      g.inputs, g.outputs, g.nodes, g.tensors, g.input_specs, g.output_specs);
  const char *at = c->from ? strstr(json, c->from) : NULL;
  CU_ASSERT(at || !c->from);
  if (at)
    json = as_arena_format(arena, "%.*s%s%s", (int)(at - json), json, c->to, at + strlen(c->from));
  return quote(arena, json);
}

// `entries` holds pairs of a name and its text, and ends with NULL.
static char *make_zip(AsArena *arena, const char *const *entries, int method, size_t *bytes) {
  zip_source_t *buffer = zip_source_buffer_create(NULL, 0, 0, NULL);
  zip_t *zip = zip_open_from_source(buffer, ZIP_TRUNCATE, NULL);
  zip_source_keep(buffer);
  for (; *entries; entries += 2) {
    zip_source_t *text = zip_source_buffer(zip, entries[1], strlen(entries[1]), 0);
    zip_set_file_compression(zip, zip_file_add(zip, entries[0], text, 0), method, 0);
  }
  zip_close(zip);
  zip_stat_t stat;
  zip_source_stat(buffer, &stat);
  char *data = AS_NEW(arena, char, stat.size);
  zip_source_open(buffer);
  *bytes = zip_source_read(buffer, data, stat.size);
  zip_source_close(buffer);
  zip_source_free(buffer);
  return data;
}

static void print_to(MlirStringRef text, void *stream) {
  fwrite(text.data, 1, text.length, stream);
}

// Returns the messages and then the IR, with ' for ". The IR must verify and parse again.
static const char *import(AsArena *arena, const void *archive, size_t bytes) {
  MlirContext context = mlirContextCreateWithThreading(false);
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirRegisterAllDialects(registry);
  mlirContextAppendDialectRegistry(context, registry);
  mlirDialectRegistryDestroy(registry);
  mlirContextGetOrLoadDialect(context, mlirStringRefCreateFromCString("func"));
  mlirContextSetAllowUnregisteredDialects(context, true);

  AsDiag diag = {0};
  MlirModule module = as_aten_import(context, archive, bytes, "m.pt2", &diag);
  CU_ASSERT_EQUAL(diag.status, mlirModuleIsNull(module) ? AS_BAD_INPUT : AS_OK);
  CU_ASSERT(diag.messages.count <= 1);
  char *text;
  size_t length;
  FILE *stream = open_memstream(&text, &length);
  as_diag_flush(&diag, "test", stream);
  if (!mlirModuleIsNull(module)) {
    long start = ftell(stream);
    MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
    mlirOpPrintingFlagsEnableDebugInfo(flags, true, false);
    mlirOpPrintingFlagsUseLocalScope(flags);
    CU_ASSERT(mlirOperationVerify(mlirModuleGetOperation(module)));
    mlirOperationPrintWithFlags(mlirModuleGetOperation(module), flags, print_to, stream);
    fflush(stream);
    MlirModule again = mlirModuleCreateParse(context, mlirStringRefCreateFromCString(text + start));
    CU_ASSERT_FATAL(!mlirModuleIsNull(again));
    mlirModuleDestroy(again);
    mlirModuleDestroy(module);
    mlirOpPrintingFlagsDestroy(flags);
  }
  fclose(stream);
  char *result = as_arena_string(arena, text, length);
  for (char *c = result; (c = strchr(c, '"'));)
    *c = '\'';
  free(text);
  as_diag_release(&diag);
  mlirContextDestroy(context);
  return result;
}

static void expect(const char *text, const char *expected) {
  const char *at = text;
  for (const char *piece = expected, *end; at && piece; piece = end ? end + 3 : NULL) {
    end = strstr(piece, "...");
    size_t length = end ? (size_t)(end - piece) : strlen(piece);
    at = memmem(at, strlen(at), piece, length);
    at = at ? at + length : NULL;
  }
  if (!at)
    printf("\nexpected: %s\nfound: %s\n", expected, text);
  CU_ASSERT_PTR_NOT_NULL(at);
}

static void check_cases(const Case *cases, int count) {
  for (const Case *c = cases; c < cases + count; c++) {
    AsArena arena = {0};
    const char *table = as_arena_format(&arena, "{'config':{%s}}", c->weights ? c->weights : "");
    const char *entries[] = {"m/models/model.json",
                             model_json(&arena, c),
                             "m/data/weights/model_weights_config.json",
                             quote(&arena, table),
                             "m/data/weights/w0",
                             "data",
                             "m/data/weights/none",
                             "",
                             NULL};
    size_t bytes;
    const char *archive = make_zip(&arena, entries, ZIP_CM_DEFLATE, &bytes);
    const char *text = import(&arena, archive, bytes);
    expect(text, c->expected);
    CU_ASSERT(!c->absent || !strstr(text, c->absent));
    as_arena_release(&arena);
  }
}

#define RELU "input x:2x3; y:2x3 = relu self=%x; user_output y"
#define NESTED                                                                                     \
  "{'as_graph':{'graph':{'inputs':[{'as_tensor':{'name':'y'}}],"                                   \
  "'outputs':[{'as_tensor':{'name':'x'}}],'nodes':[{'target':'torch.ops.aten.sin.default',"        \
  "'inputs':[{'name':'self','arg':{'as_tensor':{'name':'y'}}}],"                                   \
  "'outputs':[{'as_tensor':{'name':'x'}}]}],'tensor_values':{"                                     \
  "'x':{'dtype':7,'sizes':[],'strides':[]},'y':{'dtype':7,'sizes':[],'strides':[]}}}}}"

static void graphs_become_ir(void) {
  static const Case cases[] = {
      {RELU, "@main(%arg0: tensor<2x3xf32> {autoshard.input = 0 : i64, autoshard.name = 'x', "
             "autoshard.role = 'input'}...'aten.relu'(%arg0)...loc('y'('m.pt2'))...return %0"},
      {"input {'as_int':3}; input x:2; user_output {'as_none':true}; user_output {'as_int':3}; "
       "user_output x",
       "(%arg0: tensor<2xf32> {autoshard.input = 1 ...-> (tensor<2xf32> {autoshard.output = 2 "},
      {"input x:2; y:2@13 = .my.op.default a=%x b={'as_none':true} "
       "c={'as_optional_tensors':[{'as_none':true},{'as_tensor':{'name':'x'}}]} "
       "d={'as_float':'-Infinity'} e={'as_scalar_type':13} f={'as_memory_format':2} "
       "g={'as_device':{}} h={'as_complex':{'real':1,'imag':2.5}} i={'as_string':'s'}; user_output "
       "y",
       "'torch.my.op.default'(%arg0, %arg0) {b, c = [unit, 1 : index], d = 0xFFF0000000000000 : "
       "f64, e = bf16, f = @channels_last, g = @device, h = {imag = 2.5...i = 's'}"},
      {"input x:2; y:2 = attend q=%x *attn_mask=%x; user_output y", "{attn_mask = 1 : index}"},
      {"input x:2; y:2 = relu self=%x "
       "#{'nn_module_stack':'k,,Net;ka,b,a,b,m.Block','custom':'{\\'phase\\':\\'backward\\'}','"
       "stack_trace':'File \\'net.py\\', line 7, in f File \\'/torch/x.py\\', line 9'}; "
       "user_output y",
       "autoshard.modules = [['', 'Net'], ['a,b', 'm.Block']]...{autoshard.backward, "
       "autoshard.class = 'm.Block', autoshard.module = 'a,b'}...loc('y'('m.pt2'('net.py':7:0)))"},
      {"input x:2; a:2 = cos self=%x; = _assert_async self=%a; b:2 = rand_like self=%x; "
       "user_output x",
       "'aten.rand_like'", .absent = "cos"},
      {"input x:2; a:2 b:3 = norm_backward grad=%x output_mask={'as_bools':[false,true]}; "
       "user_output b",
       "%0 = 'aten.norm_backward'...-> tensor<3xf32>"},
      {"input x:; y: = .higher_order.wrap_with_set_grad_enabled ={'as_bool':false} =" NESTED
       " =%x; user_output y",
       "%0 = 'aten.sin'(%arg0)...return %0"},
      {"input x:2; y:2 = view self=%x size={'as_sym_ints':[{'as_name':'n'}]}; user_output y",
       "only for the sizes of its example...{size = [2]}", "'sym_int_values':{",
       "'sym_int_values':{'n':{'as_expr':{'expr_str':'s0','hint':{'as_int':2}}}"},
  };
  check_cases(cases, AS_COUNT(cases));
}

#define COND "input c:@12; input x:; y: = .higher_order.cond "
#define BRANCHES " =" NESTED " =" NESTED " ={'as_tensors':[{'name':'x'}]}; user_output y"

static void data_decides_sizes_and_branches(void) {
  static const Case cases[] = {
      {"input x:9; y:7 = masked_select self=%x mask=%x; v:7 = view self=%y size=[-1]; "
       "s: = sum self=%v; z: = neg self=%s; user_output z",
       "warning: sizes or numbers that depend on data leave 3 ops replicated..."
       "'torch.dynamic.aten.masked_select.default'...-> tensor<f32>..."
       "'torch.dynamic.aten.reshape.default'(%0) {shape = [-1]}...'torch.dynamic.aten.sum.default'"
       "...'aten.neg'",
       "{'as_int':7}],'strides':[{'as_int':1}]},'v':{'dtype':7,'sizes':[{'as_int':7}",
       "{'as_expr':{'expr_str':'u0'}}],'strides':[{'as_int':1}]},"
       "'v':{'dtype':7,'sizes':[{'as_expr':{'expr_str':'u0'}}"},
      {COND "=%c" BRANCHES, "%1 = 'aten.sin'...%2 = 'aten.sin'...'aten.where.self'(%arg0, %1, %2)"},
      {COND "={'as_bool':true}" BRANCHES, "%0 = 'aten.sin'...return %0", .absent = "where"},
      {COND "=%c" BRANCHES, "a write through 'y' (aten.alias)", "aten.sin.", "aten.sin_."},
      {"input x:2x3/1,2; y:6 = as_strided self=%x size=[6] stride=[1]; user_output y",
       "'aten.permute'(%arg0) {dims = [1, 0]}...{shape = [6]}", .absent = "index"},
  };
  check_cases(cases, AS_COUNT(cases));
}

#define STORED(name, file, offset)                                                                 \
  "'" name "':{'path_name':'" file "','tensor_meta':{'storage_offset':{'as_int':" offset "}}}"
#define TWO                                                                                        \
  "parameter a:2; parameter b:2; g:2 = sin self=%a; h:2 = cos self=%b; gradient_to_parameter g "   \
  "a; gradient_to_parameter h b"
#define LOOKUP(class)                                                                              \
  "parameter e.weight:5x2; parameter head.weight:5x2; input i:3@5; y:3x2 = embedding "             \
  "weight=%head.weight indices=%i #{'nn_module_stack':'k,e," class "'}; user_output y"

static void parameters_are_tied_only_on_evidence(void) {
  static const Case cases[] = {
      {TWO,
       "autoshard.tied = ['b']...autoshard.of = 0...autoshard.summed = "
       "[1]...'aten.cos'(%arg0)...'aten.add.Tensor'(%0, %1)...return %2 :",
       .weights = STORED("a", "w0", "0") "," STORED("b", "w0", "0")},
      {TWO, "autoshard.of = 1", .weights = STORED("a", "w0", "0") "," STORED("b", "w0", "2"),
       .absent = "tied"},
      {TWO, "autoshard.of = 1", .weights = STORED("a", "none", "0") "," STORED("b", "none", "0"),
       .absent = "tied"},
      {LOOKUP("torch.nn.modules.sparse.Embedding"), "autoshard.tied = ['head.weight']"},
      {LOOKUP("my.Embedding"), "'aten.embedding'(%arg1, %arg2)", .absent = "tied"},
      {"buffer a:2; buffer b:2; y:2 = neg_ self=%a; user_output b",
       "buffer 'a': it is written to, but its memory is shared",
       .weights = STORED("a", "w0", "0") "," STORED("b", "w0", "1")},
  };
  check_cases(cases, AS_COUNT(cases));
}

#define BASE "input x:4x6; b:4x6 = sin self=%x; "

static void writes_become_pure(void) {
  static const Case cases[] = {
      {"buffer n:@5; y:@5 = add_.Tensor self=%n other=1; user_output n",
       "{autoshard.of = 0 : i64, autoshard.role = 'update'}...'aten.add.Tensor'...return %0, %0"},
      {"input x:2@6; input w:2; y:2@6 = mul_.Tensor self=%x other=%w; user_output y",
       "'aten.mul.Tensor'...-> tensor<2xf32>...'aten._to_copy'(%0) {dtype = f16}"},
      {"input x:2; y:2 = gt_.Scalar self=%x other=0; user_output y",
       "-> tensor<2xi1>...{dtype = f32}"},
      {"input x:2@12; y:2@12 = __iand__.Tensor self=%x other=%x; user_output y",
       "'aten.__and__.Tensor'"},
      {BASE "y:4x6 = add.out self=%x other=%x *out=%b; user_output b",
       "%0 = 'aten.add.Tensor'(%arg0, %arg0) :...return %0"},
      {BASE "r:6 = select.int self=%b dim=0 index=1; c:4/6 = select.int self=%b dim=1 index=2; y:6 "
            "= neg_ self=%r; user_output c",
       "%2 = 'aten.neg'(%1)...%3 = 'aten.select_scatter'(%0, %2) {dim = 0 : i64, index = 1 ...%4 = "
       "'aten.select.int'(%3) {dim = 1 ...return %4"},
      {BASE "p:4x4/6,1 q:4x2/6,1 = split.Tensor self=%b split_size=4 dim=-1; y:4x2/6,1 = zero_ "
            "self=%q; user_output b",
       "'aten.zeros_like'(%1#1)...'aten.slice_scatter'(%0, %2) {dim = 1 : i64, end = 6 : i64, "
       "start = 4 : i64}"},
      {"input x:2x3x4; p:4x2x3/1,12,4 = permute self=%x dims=[-1,0,1]; y:4x2x3/1,12,4 = neg_ "
       "self=%p",
       "'aten.permute'(%1) {dims = [1, 2, 0]}"},
      {BASE "v:24 = reshape self=%b shape=[24]; y:24 = neg_ self=%v; user_output b",
       "%3 = 'aten.reshape'(%2) {shape = [4, 6]}...return %3"},
      {BASE "t:6x4/1,6 = t self=%b; v:24 = reshape self=%t shape=[24]; y:24 = neg_ self=%v; "
            "user_output b",
       "return %0", .absent = "neg"},
      {BASE "v:4x6 = contiguous self=%b; y:4x6 = neg_ self=%v; user_output b",
       "%2 = 'aten.neg'...return %2"},
      {BASE "v:4x6@8 = to.dtype self=%b dtype={'as_scalar_type':8}; y:4x6@8 = neg_ self=%v; "
            "user_output b",
       "return %0", .absent = "neg"},
      {"buffer m:3; buffer v:3; input x:2x3; y:2x3 = batch_norm input=%x weight={'as_none':true} "
       "bias={'as_none':true} running_mean=%m running_var=%v training={'as_bool':true} momentum=1 "
       "eps=1 cudnn_enabled={'as_bool':true}; user_output y",
       "'aten._native_batch_norm_legit_functional'...return %0#0, %0#3, %0#4", .absent = "cudnn"},
      {BASE "u:4x3x2 = unfold self=%b dimension=1 size=2 step=2; y:4x3x2 = neg_ self=%u",
       "node 'y': a write through 'u' (aten.unfold) is not supported"},
      {BASE "s:2 = as_strided self=%b size=[2] stride=[1]; y:4x6 = neg_ self=%b; user_output s",
       "it reads 's' (aten.as_strided) after a write"},
      {BASE "y:6x4/1,6 = t_ self=%b; user_output b", "from before an in-place change"},
      {BASE "y:4x6 = resize_ self=%b size=[4,6]", "aten.resize_ writes to its arguments"},
      {BASE "= .my.update.default x=%b", "torch.my.update.default returns no tensor"},
  };
  check_cases(cases, AS_COUNT(cases));
}

static void bad_graphs_are_refused(void) {
  static const Case cases[] = {
      {RELU, "m.pt2: error: entry 'models/model.json': it has schema version 9", ":8", ":9"},
      {RELU, "notes are not of version 1",
       "'signature':", "'metadata':{'custom':'{\\'autoshard\\':{\\'version\\':2}}'},'signature':"},
      {RELU, "bad JSON at byte", ":8", ":"},
      {RELU, "'nodes' is an integer, but should be an array", "'nodes':", "'nodes':1,'':"},
      {RELU, "element type 9 ", "'dtype':7", "'dtype':9"},
      {RELU, "input 'x': it has a size for which the archive records no example", "{'as_int':2}",
       "{'as_expr':{'expr_str':'u0'}}"},
      {RELU, "which take tokens", "user_input", "token"},
      {RELU, "is not an op of the form", "relu", "re lu"},
      {RELU, "the argument name 'a?b' is not an identifier", "self", "a\\nb"},
      {RELU, "it lists 'z' where the graph has 'y'", "'arg':{'name':'y'", "'arg':{'name':'z'"},
      {"input x:-2", "the sizes of 'x' must be integers, and not negative"},
      {"input x:1x1x1x1x1x1x1x1x1x1x1x1x1", "13 dimensions, over the limit of 12"},
      {"input x:1073741824x1073741824", "over the limit of 1 PiB"},
      {"y:2 = relu self=%z", "node 'y': the graph does not describe 'z'"},
      {"y:2 = relu self=%y", "'y' is used before it is defined"},
      {"input x:2; x:2 = relu self=%x", "'x' is defined twice"},
      {"input x:2; y:2 = relu a=%x a=%x", "'a' is given twice"},
      {"input {'as_custom_obj':{}}", "custom objects are not supported"},
      {"input x:2; gradient_to_parameter x w", "the gradient of 'w', which is no input"},
      {"parameter w:3; input x:2; gradient_to_parameter x w", "has another shape"},
      {"input x:; y: = .higher_order.while_loop =%x", "node 'y': loops (while_loop)"},
      {"input x:; y: = .higher_order.cond =%x =1 =1 =1", "a cond takes a condition, two graphs"},
      {"input x:4; y:2 = as_strided self=%x size=[2] stride=[4]; user_output y",
       "must stay within"},
      {"input x:4/2; y:2 = as_strided self=%x size=[2] stride=[1]; user_output y", "no gaps"},
      {"y:2 = as_strided size=[2]; user_output y", "malformed"},
      {"y: = .higher_order.wrap_with_autocast =1 =1 ={'as_bool':true}", "autocast region"},
  };
  check_cases(cases, AS_COUNT(cases));
}

static void other_files_are_named(void) {
  static const char *const zips[][2] = {
      {"m/data.pkl", "this is a torch.save file"},
      {"m/data/aotinductor/model/a.so", "AOTInductor"},
      {"serialized_exported_program.json", "PyTorch 2.7 or older"},
      {"notes.txt", "holds no models/model.json"},
  };
  AsArena arena = {0};
  for (int i = 0; i < AS_COUNT(zips); i++) {
    size_t bytes;
    const char *zip =
        make_zip(&arena, (const char *[]){zips[i][0], "x", NULL}, ZIP_CM_STORE, &bytes);
    expect(import(&arena, zip, bytes), zips[i][1]);
  }
  expect(import(&arena, "", 0), "the file is empty");
  expect(import(&arena, "\x08\x09\x12\x07pytorch", 11), "ONNX");
  expect(import(&arena, "hello", 5), "no zip file");
  as_arena_release(&arena);
}

static void damaged_archives_are_refused(void) {
  enum { SIZE_OFFSET = 24 }; // of the unpacked size, in an entry of the zip's directory
  AsArena arena = {0};
  size_t bytes;
  const char *entries[] = {"m/models/model.json", model_json(&arena, &(Case){RELU}), NULL};
  char *zip = make_zip(&arena, entries, ZIP_CM_STORE, &bytes);
  expect(import(&arena, zip, bytes), "aten.relu");
  expect(import(&arena, zip, bytes / 2), "truncated or corrupt");
  zip[bytes / 2] ^= 1;
  expect(import(&arena, zip, bytes), "it is corrupt (CRC error)");

  zip = make_zip(&arena, entries, ZIP_CM_DEFLATE, &bytes);
  char *size = (char *)memmem(zip, bytes, "PK\1\2", 4) + SIZE_OFFSET;
  size[1] = 0;
  expect(import(&arena, zip, bytes), "it is corrupt");
  size[3] = 0x7f;
  expect(import(&arena, zip, bytes), "over the limit of 1 GiB");
  as_arena_release(&arena);
}

SUITE(CASE(graphs_become_ir), CASE(data_decides_sizes_and_branches),
      CASE(parameters_are_tied_only_on_evidence), CASE(writes_become_pure),
      CASE(bad_graphs_are_refused), CASE(other_files_are_named), CASE(damaged_archives_are_refused))
