#include "tools/common/source.h"

#include "dialect/autoshard/vocabulary.h"
#include "passes/import/import.h"
#include "passes/import/text_limits.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool begins_with(const Input *input, const char *magic) {
  return as_ref_starts(mlirStringRefCreate(input->data, input->bytes), magic);
}

static bool is_bytecode(const Input *input) {
  return begins_with(input, "ML\xEFR");
}

bool source_has_model_extension(const char *path) {
  const char *extension = strrchr(path, '.');
  const char *const model_extensions[] = {".pt2", ".pt",  ".pth", ".onnx", ".safetensors", ".ckpt",
                                          ".bin", ".pkl", ".gz",  ".xz",   ".zst",         ".bz2"};
  for (int i = 0; extension && i < AS_COUNT(model_extensions); i++)
    if (strcasecmp(extension, model_extensions[i]) == 0)
      return true;
  return false;
}

// The importer also says what a file is that only looks like an archive.
static bool is_archive(const Input *input) {
  return !is_bytecode(input) &&
         (source_has_model_extension(input->name) || begins_with(input, "PK"));
}

bool source_is_text(const Input *input) {
  return !is_archive(input) && !is_bytecode(input);
}

MlirLogicalResult source_record(MlirDiagnostic diagnostic, void *diag) {
  static const AsSeverity severities[] = {[MlirDiagnosticError] = AS_ERROR,
                                          [MlirDiagnosticWarning] = AS_WARNING,
                                          [MlirDiagnosticNote] = AS_NOTE,
                                          [MlirDiagnosticRemark] = AS_REMARK};
  AsText text = {0};
  AsArena arena = {0};
  mlirDiagnosticPrint(diagnostic, as_ref_append, &text);
  // MLIR attaches the whole op to its errors, and the op may be the whole model.
  if (!as_ref_starts(mlirStringRefCreate(text.data, text.length), "see current operation"))
    as_diag_report(diag, severities[mlirDiagnosticGetSeverity(diagnostic)],
                   as_location_text(mlirDiagnosticGetLocation(diagnostic), &arena), "%s",
                   text.data ? text.data : "");
  as_arena_release(&arena);
  as_text_release(&text);
  for (intptr_t i = 0; i < mlirDiagnosticGetNumNotes(diagnostic); i++)
    source_record(mlirDiagnosticGetNote(diagnostic, i), diag);
  return mlirLogicalResultSuccess();
}

// The C API cannot name a module's text, and would put all of it in each location. So text in
// memory is parsed as a file in memory, whose name is then replaced wherever it has gone.
typedef struct {
  const char *alias, *name;
} Renaming;

static MlirLocation rename_location(MlirLocation location, const Renaming *renaming) {
  if (!mlirLocationIsAFileLineColRange(location) ||
      !as_ref_is(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)),
                 renaming->alias))
    return location;
  return mlirLocationFileLineColGet(mlirLocationGetContext(location), as_ref(renaming->name),
                                    mlirLocationFileLineColRangeGetStartLine(location),
                                    mlirLocationFileLineColRangeGetStartColumn(location));
}

static MlirWalkResult rename_in_op(MlirOperation op, void *renaming) {
  mlirOperationSetLocation(op, rename_location(mlirOperationGetLocation(op), renaming));
  for (intptr_t r = 0; r < mlirOperationGetNumRegions(op); r++) {
    for (MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, r));
         !mlirBlockIsNull(block); block = mlirBlockGetNextInRegion(block)) {
      for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++) {
        MlirValue argument = mlirBlockGetArgument(block, i);
        mlirBlockArgumentSetLocation(argument,
                                     rename_location(mlirValueGetLocation(argument), renaming));
      }
    }
  }
  return MlirWalkResultAdvance;
}

static void rename_in_messages(AsDiag *diag, const Renaming *renaming) {
  for (int i = 0; i < diag->messages.count; i++) {
    const char **place = &diag->messages.items[i].place;
    if (*place && as_ref_starts(as_ref(*place), renaming->alias))
      *place =
          as_arena_format(&diag->arena, "%s%s", renaming->name, *place + strlen(renaming->alias));
  }
}

static MlirOperation parse_file(MlirContext context, const char *path) {
  return mlirModuleGetOperation(mlirModuleCreateParseFromFile(context, as_ref(path)));
}

static MlirOperation parse_memory(const Input *input, MlirContext context, AsDiag *diag) {
  MlirOperation module = {NULL};
  int file = memfd_create("input", MFD_CLOEXEC);
  if (file < 0 || write(file, input->data, input->bytes) != (ssize_t)input->bytes) {
    as_diag_error(diag, input->name, "cannot read it: %s", strerror(errno));
  } else {
    Renaming renaming = {as_arena_format(&diag->arena, "/proc/self/fd/%d", file), input->name};
    module = parse_file(context, renaming.alias);
    rename_in_messages(diag, &renaming);
    if (!mlirOperationIsNull(module))
      mlirOperationWalk(module, rename_in_op, &renaming, MlirWalkPreOrder);
  }
  if (file >= 0)
    close(file);
  return module;
}

static bool contains(const Input *input, const char *text) {
  return memmem(input->data, input->bytes, text, strlen(text)) != NULL;
}

// Only jaxlib has the dialects that would read StableHLO in any form but the generic one.
static void hint_at_generic_form(const Input *input, const char *error, AsDiag *diag) {
  const char *reader = NULL;
  if (is_bytecode(input) && contains(input, "vhlo"))
    reader = "d.deserialize_portable_artifact(c, b)";
  else if (is_bytecode(input)
               ? contains(input, "stablehlo")
               : strstr(error, "custom op 'stablehlo.") || strstr(error, "custom op 'chlo.") ||
                     strstr(error, "custom op 'sdy."))
    reader = "m.ir.Module.parse(b, c)";
  if (!reader)
    return;
  as_diag_hint(diag, "StableHLO is read in generic form, which this command writes:");
  as_diag_hint(diag,
               "python -c 'import sys, jax.interpreters.mlir as m%s; c = m.make_ir_context(); "
               "b = sys.stdin.buffer.read(); print(%s.operation.get_asm("
               "print_generic_op_form=True, enable_debug_info=True))' < FILE > generic.mlir",
               *reader == 'd' ? ", jax.extend.mlir.dialects.stablehlo as d" : "", reader);
}

MlirOperation source_read(const Input *input, MlirContext context, AsDiag *diag) {
  if (is_archive(input))
    return mlirModuleGetOperation(
        as_aten_import(context, input->data, input->bytes, input->name, diag));
  if (source_is_text(input) && !as_text_check_limits(input->data, input->bytes, input->name, diag))
    return (MlirOperation){NULL};
  int earlier = diag->messages.count;
  MlirOperation module = input_is_whole_file(input) ? parse_file(context, input->name)
                                                    : parse_memory(input, context, diag);
  if (mlirOperationIsNull(module) && diag->messages.count > earlier)
    hint_at_generic_form(input, diag->messages.items[earlier].text, diag);
  return module;
}

static MlirWalkResult find_unknown(MlirOperation op, void *found) {
  if (!mlirTypeIDIsNull(mlirOperationGetTypeID(op)) || as_vocabulary_find(op))
    return MlirWalkResultAdvance;
  *(MlirOperation *)found = op;
  return MlirWalkResultInterrupt;
}

bool source_check_dialects(MlirOperation module, AsDiag *diag) {
  MlirOperation op = {NULL};
  mlirOperationWalk(module, find_unknown, &op, MlirWalkPreOrder);
  if (mlirOperationIsNull(op))
    return true;
  as_diag_error(diag, as_op_place(op, &diag->arena), "'%s' is an op of an unregistered dialect",
                as_ref_copy(as_op_name(op), &diag->arena));
  as_diag_hint(diag,
               "pass --allow-unregistered-dialect to replicate such ops, or give them --rules");
  return false;
}
