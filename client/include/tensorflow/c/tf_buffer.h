#ifndef TENSORFLOW_C_TF_BUFFER_H_
#define TENSORFLOW_C_TF_BUFFER_H_

#include <stddef.h>

#include "tensorflow/c/c_api_macros.h"

#ifdef __cplusplus
extern "C" {
#endif

// Bytes, usually a serialized protobuf message. A buffer that a function is to
// fill must be empty, as TF_NewBuffer makes it.
typedef struct TF_Buffer {
  const void* data;
  size_t length;
  // If not null, TF_DeleteBuffer calls it.
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

TF_CAPI_EXPORT TF_Buffer* TF_NewBuffer(void);

// Holds a copy of the bytes.
TF_CAPI_EXPORT TF_Buffer* TF_NewBufferFromString(const void* bytes,
                                                 size_t length);

TF_CAPI_EXPORT void TF_DeleteBuffer(TF_Buffer* buffer);
TF_CAPI_EXPORT TF_Buffer TF_GetBuffer(TF_Buffer* buffer);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_BUFFER_H_
