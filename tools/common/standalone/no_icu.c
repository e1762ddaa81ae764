// Debian's libxml2 asks iconv for an encoding, and then ICU, whose tables take 31 MB. In the
// standalone compiler these functions take ICU's place. They know no encoding, so libxml2 reports
// one that iconv lacks as unsupported.

#include <libxml/xmlversion.h>

#ifdef LIBXML_ICU_ENABLED

#include <unicode/ucnv.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN: ICU's header chooses the names and the signatures.

UConverter *ucnv_open(const char *name, UErrorCode *status) {
  *status = U_FILE_ACCESS_ERROR; // what ICU says of an unknown name
  return NULL;
}

// No converter opens, so the rest never get one.

void ucnv_close(UConverter *converter) {}

void ucnv_setToUCallBack(UConverter *converter, UConverterToUCallback action, const void *context,
                         UConverterToUCallback *old_action, const void **old_context,
                         UErrorCode *status) {
  *status = U_ILLEGAL_ARGUMENT_ERROR;
}

void ucnv_setFromUCallBack(UConverter *converter, UConverterFromUCallback action,
                           const void *context, UConverterFromUCallback *old_action,
                           const void **old_context, UErrorCode *status) {
  *status = U_ILLEGAL_ARGUMENT_ERROR;
}

void ucnv_convertEx(UConverter *to, UConverter *from, char **target, const char *target_end,
                    const char **source, const char *source_end, UChar *pivot, UChar **pivot_source,
                    UChar **pivot_target, const UChar *pivot_end, UBool reset, UBool flush,
                    UErrorCode *status) {
  *status = U_ILLEGAL_ARGUMENT_ERROR;
}

void UCNV_TO_U_CALLBACK_STOP(const void *context, UConverterToUnicodeArgs *args, const char *units,
                             int32_t length, UConverterCallbackReason reason, UErrorCode *status) {}

void UCNV_FROM_U_CALLBACK_STOP(const void *context, UConverterFromUnicodeArgs *args,
                               const UChar *units, int32_t length, UChar32 code,
                               UConverterCallbackReason reason, UErrorCode *status) {}

// NOLINTEND

#endif
