// The loops and branches of upstream's scf dialect.

#pragma once

#include "dialect/autoshard/vocabulary.h"

extern const AsVocabulary as_scf_vocabulary;
