#include "dialect/autoshard/vocabulary.h"

#include "dialect/aten/aten.h"
#include "dialect/autoshard/loop.h"
#include "dialect/autoshard/send.h"
#include "dialect/linalg/linalg.h"
#include "dialect/scf/scf.h"
#include "dialect/stablehlo/stablehlo.h"

static const AsVocabulary *const vocabularies[] = {&as_aten_vocabulary, &as_linalg_vocabulary,
                                                   &as_scf_vocabulary,  &as_stablehlo_vocabulary,
                                                   &as_loop_vocabulary, &as_send_vocabulary};

const AsVocabulary *as_vocabulary_find(MlirOperation op) {
  for (int i = 0; i < AS_COUNT(vocabularies); i++)
    if (vocabularies[i]->owns(as_op_name(op)))
      return vocabularies[i];
  return NULL;
}

bool as_vocabularies_prepare(MlirOperation module, AsDiag *diag) {
  for (int i = 0; i < AS_COUNT(vocabularies); i++)
    if (vocabularies[i]->prepare && !vocabularies[i]->prepare(module, diag))
      return false;
  return true;
}
