// The ops of StableHLO, CHLO and Shardy, read in generic form as unregistered ops. See docs/jax.md.

#pragma once

#include "dialect/autoshard/vocabulary.h"

extern const AsVocabulary as_stablehlo_vocabulary;

// The mesh that the module's Shardy annotations declare, as "dp=2,tp=4", or NULL.
const char *as_stablehlo_find_mesh(MlirOperation module, AsArena *arena);

// Appends the per-rank program of `function` as a module of pure StableHLO, in generic form.
bool as_stablehlo_write(MlirOperation module, MlirOperation function, AsMachine *machine,
                        AsText *text, AsDiag *diag);
