// The C API of TensorFlow 2.19, as Troupe implements it. Every function that
// deletes something accepts null.
#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include "tensorflow/c/tf_attributes.h"
#include "tensorflow/c/tf_attrtype.h"
#include "tensorflow/c/tf_buffer.h"
#include "tensorflow/c/tf_builder.h"
#include "tensorflow/c/tf_datatype.h"
#include "tensorflow/c/tf_function.h"
#include "tensorflow/c/tf_gradients.h"
#include "tensorflow/c/tf_graph.h"
#include "tensorflow/c/tf_import.h"
#include "tensorflow/c/tf_session.h"
#include "tensorflow/c/tf_status.h"
#include "tensorflow/c/tf_tensor.h"
#include "tensorflow/c/tf_tstring.h"
#include "tensorflow/c/tf_unsupported.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_StringView {
  const char* data;
  size_t len;
} TF_StringView;

// The version of TensorFlow whose API this is.
TF_CAPI_EXPORT const char* TF_Version(void);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_C_API_H_
