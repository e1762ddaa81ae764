// --verify-diagnostics: comments such as `// expected-error @+1 {{text}}`, as mlir-opt reads them.

#pragma once

#include "tools/common/files.h"

// Checks the messages in `got` against the comments in the input, and reports each difference to
// `diag`. With `only_expected`, a message that no comment expects is no difference.
bool expectations_check(const Input *input, const AsDiag *got, bool only_expected, AsDiag *diag);
