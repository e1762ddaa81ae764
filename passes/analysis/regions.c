#include "passes/analysis/regions.h"

#include <inttypes.h>

bool as_flow_is_uncounted(MlirOperation op, const AsFlow *flow) {
  return flow->kind != AS_FLOW_BRANCH && flow->trips < 0 && !as_op_has(op, AS_ATTR_TRIPS);
}

int64_t as_flow_trips(MlirOperation op, const AsFlow *flow) {
  if (flow->kind == AS_FLOW_BRANCH)
    return 1;
  if (as_op_has(op, AS_ATTR_TRIPS))
    return as_attribute_integer(as_op_get(op, AS_ATTR_TRIPS), AS_NONE);
  return flow->trips < 0 ? AS_ASSUMED_TRIPS : flow->trips;
}

const AsLoop *as_pass_begin_region(AsPass *pass, MlirOperation op, const AsFlow *flow,
                                   const AsLoop *outer, const AsLoop *previous, int *count) {
  int64_t trips = as_flow_trips(op, flow), outer_trips = outer ? outer->trips : 1;
  if (trips < 0) {
    as_diag_error(pass->diag, as_op_place(op, &pass->arena),
                  AS_ATTR_TRIPS " must be a count from 0 up");
    return NULL;
  }
  AsLoop *loop = AS_NEW(&pass->arena, AsLoop, 1);
  int number = -++*count;
  *loop = (AsLoop){number,
                   (int)AS_MIN(AS_MAX(AS_MIN(trips, AS_MAX_RUNS), 1) * outer_trips, AS_MAX_RUNS),
                   outer, previous ? previous->first : number, flow->kind == AS_FLOW_BRANCH};
  return loop;
}

typedef struct {
  int64_t *ops, *values;
} Counts;

static bool count_op(MlirOperation op, void *counts) {
  Counts *c = counts;
  AsFlow flow;
  int64_t results = mlirOperationGetNumResults(op);
  *c->ops += 1;
  *c->values += results;
  if (!as_op_read_flow(op, &flow))
    return true;
  *c->ops += 1 + mlirOperationGetNumOperands(op) + results;
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++) {
    MlirBlock block = as_flow_block(op, region);
    if (mlirBlockIsNull(block))
      continue;
    *c->ops += 2 + mlirBlockGetNumArguments(block) +
               mlirOperationGetNumOperands(as_flow_terminator(block));
    *c->values += mlirBlockGetNumArguments(block);
  }
  return true;
}

void as_block_count(MlirBlock block, int64_t *ops, int64_t *values) {
  as_block_visit(block, count_op, &(Counts){ops, values});
}

MlirOperation as_region_writer_enter(AsRegionWriter *writer, AsBuilder *builder,
                                     MlirOperation source) {
  AsValues results = {0};
  for (intptr_t i = 0; i < mlirOperationGetNumResults(source); i++)
    *AS_PUSH(builder->arena, &results) = mlirOperationGetResult(source, i);
  MlirOperation op = as_builder_add_like(builder, source, writer->sent, results);
  writer->sent.count = 0;
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
    if (!mlirBlockIsNull(as_flow_block(source, region)))
      mlirRegionAppendOwnedBlock(mlirOperationGetRegion(op, region),
                                 mlirBlockCreate(0, NULL, NULL));
  builder->block = as_op_body(op);
  return op;
}

void as_region_writer_yield(AsRegionWriter *writer, AsBuilder *builder, MlirOperation terminator) {
  as_builder_clone(builder, terminator, writer->sent.items);
  writer->sent.count = 0;
  MlirRegion region = mlirBlockGetParentRegion(builder->block);
  do
    region = mlirRegionGetNextInOperation(region);
  while (!mlirRegionIsNull(region) && mlirBlockIsNull(mlirRegionGetFirstBlock(region)));
  writer->ended = mlirBlockGetParentOperation(builder->block);
  builder->block = mlirRegionIsNull(region) ? mlirOperationGetBlock(writer->ended)
                                            : mlirRegionGetFirstBlock(region);
}

MlirValue as_region_writer_receive(const AsRegionWriter *writer, const AsBuilder *builder,
                                   MlirValue source, MlirType type) {
  if (mlirValueIsABlockArgument(source))
    return mlirBlockAddArgument(builder->block, type, mlirValueGetLocation(source));
  MlirValue result = mlirOperationGetResult(writer->ended, mlirOpResultGetResultNumber(source));
  mlirValueSetType(result, type);
  return result;
}
