#include "passes/schedule/write_pieces.h"

#include "dialect/autoshard/vocabulary.h"
#include "passes/analysis/loops.h"

#include <assert.h>

static const AsPieceVocabulary *find_vocabulary(const AsProgramOp *op) {
  const AsVocabulary *vocabulary =
      op->hop || op->border ? NULL : as_vocabulary_find(as_source_op(op));
  return vocabulary ? vocabulary->pieces : NULL;
}

void as_rank_program_find_products(AsRankProgram *rank) {
  for (AsProgramOp *op = rank->program.ops; op < rank->program.ops + rank->program.op_count; op++) {
    const AsPieceVocabulary *vocabulary = find_vocabulary(op);
    if (vocabulary)
      vocabulary->describe(as_source_op(op), op);
  }
}

static void note_work(MlirOperation added, const AsProgramOp *op) {
  MlirContext context = mlirOperationGetContext(added);
  MlirOperation old = as_source_op(op);
  if (op->aliases)
    as_op_set(added, AS_ATTR_ALIASES, mlirUnitAttrGet(context));
  else
    as_op_set(added, AS_ATTR_SECONDS, as_real_attribute(context, op->seconds));
  if (op->recomputes)
    as_op_set(added, AS_ATTR_RECOMPUTED, mlirUnitAttrGet(context));
  if (op->piece->kind == AS_PIECE_FILL)
    as_op_set(added, AS_ATTR_LARGEST, as_op_get(old, AS_ATTR_LARGEST));
  as_op_set(added, AS_ATTR_MODULE, as_op_get(old, AS_ATTR_MODULE));
}

static void write_piece(const AsProgram *program, AsProgramOp *op,
                        const AsPieceVocabulary *vocabulary, AsArena *arena) {
  MlirOperation old = as_source_op(op);
  AsBuilder builder = as_builder_before(old, arena);
  MlirValue *operands = AS_NEW(arena, MlirValue, op->operand_count);
  for (int i = 0; i < op->operand_count; i++)
    operands[i] = as_source_value(program, op->operands[i]);
  MlirValue replaced = as_source_value(program, op->first_result);
  MlirType type =
      op->piece->shape ? as_type_resized(mlirValueGetType(operands[0]), op->piece->shape)
      : op->piece->kind == AS_PIECE_JOIN ? mlirValueGetType(replaced)
                                         : mlirValueGetType(mlirOperationGetResult(old, 0));
  MlirOperation added =
      op->hop ? as_value_op(as_dialect_add_hop(&builder, op->hop, op->layouts, operands[0], type))
              : vocabulary->add(&builder, op->piece, old, operands, op->operand_count, type);
  if (!op->hop)
    note_work(added, op);
  as_op_set(added, AS_ATTR_BACKWARD, as_op_get(old, AS_ATTR_BACKWARD));
  as_op_set_loop(added, op->loop);
  if (!mlirValueIsNull(replaced))
    mlirValueReplaceAllUsesOfWith(replaced, mlirOperationGetResult(added, 0));
  op->source = added.ptr;
  program->values[op->first_result].source = mlirOperationGetResult(added, 0).ptr;
}

void as_rank_program_write_pieces(const AsRankProgram *rank, const AsOverlap *overlap,
                                  AsPass *pass) {
  const AsProgram *program = overlap->order.program, *old = &rank->program;
  const AsPieceVocabulary *vocabulary = NULL; // of the last product
  for (AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++) {
    if (!op->piece)
      continue;
    if (op->piece->kind != AS_PIECE_JOIN && !op->hop)
      vocabulary = find_vocabulary(op);
    assert(vocabulary); // since a product or a view of rows comes first
    write_piece(program, op, vocabulary, &pass->arena);
  }
  for (int index = old->op_count - 1; index >= 0; index--)
    if (overlap->dropped[index])
      mlirOperationDestroy(as_source_op(&old->ops[index]));
}
