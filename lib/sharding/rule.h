// An op's sharding rule, in the manner of an einsum. The op runs over *factors*, and each factor
// appears as a span of a dimension in some of its operands and results. Splitting a factor shards
// the tensors that have it, replicates the operands that lack it, and leaves partial the results
// that lack it. Whatever no factor covers stays whole.
//
// An op on tokens that are sorted by expert has a factor for each. An axis that splits the tokens
// may also *route* them: it then splits the experts too, and each token goes to the rank of its
// own.
//
// The tensors of an op are numbered together: operands first, then results.

#pragma once

#include "lib/sharding/collective.h"
#include "lib/sharding/sizes.h"

enum { AS_MAX_FACTORS = 32, AS_MAX_RULE_COLLECTIVES = 4 };

typedef struct {
  int64_t size;
  AsReduction reduction; // of the results that lack it
  unsigned complete;     // the results that lack it and yet are not partial: bit i is result i
  bool contiguous;       // the local form needs an offset, so each rank must hold one run of it
  bool triangular;       // the work at index i grows with i, as in causal attention
  bool passive;          // it suggests no factorisation to other ops
  bool is_ring;          // one axis splits it, and tensors go round that axis's ranks
  int scratch;           // copies of the results that the local form needs when it is split
} AsFactor;

typedef struct {
  int tensor, dim, factor;
  int64_t outer; // the factor is the span (outer, factor size) of the dimension
} AsOccurrence;

typedef struct {
  AsShape shape;
  bool linear;   // an operand that may be a partial sum
  bool once;     // an operand added to the result, so only one rank of a partial sum may add it
  bool unread;   // an operand that costs no memory traffic, or no more than the result does
  bool copied;   // an operand that counts among the results in a factor's `scratch`
  bool complete; // a result that the local form never leaves partial
  bool circles;  // round a ring; a result is summed on the way, in float32 or wider
  bool tally; // counts the tokens of each expert, so it is partial where they stay on their ranks
} AsRuleTensor;

// Collectives that an op's local form runs, over all the axes that split any of some factors.
typedef struct {
  AsHopKind kind;
  uint32_t factors; // bit i is factor i
  int64_t count;
  int64_t bytes; // of each, at most
} AsRuleCollective;

typedef enum {
  AS_COMPUTES,
  AS_ALIASES,    // the results share the memory of operand 0
  AS_REARRANGES, // aliases, and its one result holds each element of its one operand once
} AsEffect;

// The kinds of kernel that reach different shares of a device's peak FLOP/s.
typedef enum { AS_KERNEL_PLAIN, AS_KERNEL_ATTENTION, AS_KERNEL_CONVOLUTION } AsKernel;

enum { AS_TOKEN_FACTOR, AS_EXPERT_FACTOR };
// Memory and time are planned for a rank that gets this many hundredths of an even share of tokens.
enum { AS_ROUTED_PERCENT = 125 };

static inline int64_t as_routed_share(int64_t even) {
  return even * AS_ROUTED_PERCENT / 100;
}

typedef struct AsRule {
  int operand_count, result_count;
  AsRuleTensor *tensors;
  int factor_count;
  AsFactor factors[AS_MAX_FACTORS];
  AS_LIST(AsOccurrence) occurrences;

  // If set, the linear operands are partial all together, as in a sum. If not, one at a time, as
  // in a product.
  bool additive;
  AsEffect effect;
  bool random;     // running it again gives other results
  bool sends;      // its one operand to another stage of a pipeline, and does nothing else
  bool reshapes;   // as in AsProgramOp
  int row_operand; // likewise
  double flops;    // of the whole op, spread evenly over its factors
  AsKernel kernel;
  int collective_count;
  AsRuleCollective collectives[AS_MAX_RULE_COLLECTIVES];
  int64_t statistic_bytes; // scratch for the values that those take and give
  bool may_route;          // then factor 0 is the tokens, and factor 1 the experts
  bool exchanges;          // on the axes that route, its local form sends all of operand 0

  const struct AsRule *next; // another way to split the same op
  AsArena *arena;
  const AsSizes *sizes; // if not NULL, its shapes and factors are codes of these
} AsRule;

// A rule with no factor, under which the op is replicated. The caller fills in the shapes.
AsRule *as_rule_create(int operand_count, int result_count, AsArena *arena);
// Adds an alternative with the same tensors and no factor.
AsRule *as_rule_add_alternative(AsRule *rule);

static inline int as_rule_tensor_count(const AsRule *rule) {
  return rule->operand_count + rule->result_count;
}

static inline const AsShape *as_rule_shape(const AsRule *rule, int tensor) {
  return &rule->tensors[tensor].shape;
}

static inline bool as_rule_varies(const AsRule *rule, int64_t size) {
  return rule->sizes && as_sizes_vary(rule->sizes, size);
}

int64_t as_gcd(int64_t a, int64_t b);

int as_rule_add_factor(AsRule *rule, int64_t size);
// Says that `factor` is the span of `dim` after `outer`.
void as_rule_place(AsRule *rule, int factor, int tensor, int dim, int64_t outer);
// Says that `factor` is all of `dim`. Does nothing where the tensor is broadcast: if `dim` is
// negative or has size 1. Fails on any other size.
bool as_rule_bind(AsRule *rule, int factor, int tensor, int dim);

void as_rule_add_collective(AsRule *rule, AsRuleCollective collective);
// The factor that is split round a ring, or AS_NONE.
int as_rule_ring(const AsRule *rule);
// Whether the rule or one of its alternatives lists a collective, exchanges tokens or has a ring.
bool as_rule_may_communicate(const AsRule *rule);

// Takes a factor out of every tensor, so that it is never split.
void as_rule_keep_whole(AsRule *rule, int factor);

// Binds every tensor, aligned at its last dimension, to a factor for each dimension of `shape`
// that is not in `whole_dims`. Fails if they do not broadcast.
bool as_rule_broadcast(AsRule *rule, const AsShape *shape, unsigned whole_dims);
// Binds the factors that operand 0 and the first result share as a reshape.
bool as_rule_reshape(AsRule *rule);

// Reads notation such as "m k, k n -> m n" into factors.
//
// A term lists a tensor's dimensions, aligned at the last. A letter is a factor, "_" stays whole,
// and "..." stands for leading dimensions. Sizes of 1 broadcast. A term may have a name, as in
// "bias: m n", and its tensor may then lack leading dimensions. `terms` gives each tensor's term,
// counted from 0 through the arrow. `factors`, if not NULL, receives the factor of each letter,
// or -1. Fails if the shapes do not fit.
bool as_rule_read(AsRule *rule, const char *notation, const int *terms, int factors[26]);
// The number of the term with this name, or -1.
int as_notation_find_term(const char *notation, const char *name, size_t length);
bool as_notation_has_name(const char *notation, int term);
int as_notation_operand_count(const char *notation);
