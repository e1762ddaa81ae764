#include "dialect/vocabulary.h"

#include "dialect/aten/aten.h"

static const AsVocabulary *const vocabularies[] = {&as_aten_vocabulary};

const AsVocabulary *as_vocabulary_find(MlirOperation op) {
  for (int i = 0; i < AS_COUNT(vocabularies); i++)
    if (vocabularies[i]->owns(as_op_name(op)))
      return vocabularies[i];
  return NULL;
}
