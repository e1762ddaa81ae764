// What the arguments and results of a model's function are for.

#pragma once

#include <stdbool.h>

typedef enum {
  AS_INPUT,
  AS_PARAMETER,
  AS_BUFFER,
  AS_CONSTANT,
  AS_TANGENT, // the gradient of an output, which the backward pass starts from
  AS_ARGUMENT_ROLES
} AsArgumentRole;

typedef enum { AS_OUTPUT, AS_LOSS, AS_GRADIENT, AS_UPDATE, AS_RESULT_ROLES } AsResultRole;

// Whether the argument belongs to the model, and not to one step.
static inline bool as_role_is_state(AsArgumentRole role) {
  return role != AS_INPUT && role != AS_TANGENT;
}
