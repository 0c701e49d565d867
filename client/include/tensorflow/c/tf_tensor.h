#ifndef TENSORFLOW_C_TF_TENSOR_H_
#define TENSORFLOW_C_TF_TENSOR_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensorflow/c/c_api_macros.h"
#include "tensorflow/c/tf_buffer.h"
#include "tensorflow/c/tf_datatype.h"
#include "tensorflow/c/tf_status.h"

#ifdef __cplusplus
extern "C" {
#endif

// A dense row-major array. The elements of a TF_STRING tensor are TF_TStrings.
// Those of a tensor that the library returns go with it; those that the caller
// sets are the caller's to TF_StringDealloc.
typedef struct TF_Tensor TF_Tensor;

// Wraps the caller's memory, without a copy if it is aligned as its element
// type is. `deallocator`, if any, is called once, when the memory is no longer
// needed. Null if there is no such tensor or `length` bytes are too few for it.
TF_CAPI_EXPORT TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims,
                                       int num_dims, void* data, size_t length,
                                       void (*deallocator)(void* data,
                                                           size_t length,
                                                           void* argument),
                                       void* deallocator_argument);

// Numbers are left uninitialised, and strings empty. Null as for TF_NewTensor.
TF_CAPI_EXPORT TF_Tensor* TF_AllocateTensor(TF_DataType type,
                                            const int64_t* dims, int num_dims,
                                            size_t length);

TF_CAPI_EXPORT void TF_DeleteTensor(TF_Tensor* tensor);

// `tensor` if nothing else shares its elements, and otherwise null.
TF_CAPI_EXPORT TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor);

TF_CAPI_EXPORT TF_DataType TF_TensorType(const TF_Tensor* tensor);
TF_CAPI_EXPORT int TF_NumDims(const TF_Tensor* tensor);
TF_CAPI_EXPORT int64_t TF_Dim(const TF_Tensor* tensor, int axis);
TF_CAPI_EXPORT int64_t TF_TensorElementCount(const TF_Tensor* tensor);
TF_CAPI_EXPORT size_t TF_TensorByteSize(const TF_Tensor* tensor);
TF_CAPI_EXPORT void* TF_TensorData(const TF_Tensor* tensor);

// Does nothing unless the new shape has as many elements as the old.
TF_CAPI_EXPORT void TF_SetShape(TF_Tensor* tensor, const int64_t* dims,
                                int num_dims);

// Makes `to` a view of the bytes of `from`, with another type and shape.
TF_CAPI_EXPORT void TF_TensorBitcastFrom(const TF_Tensor* from,
                                         TF_DataType type, TF_Tensor* to,
                                         const int64_t* dims, int num_dims,
                                         TF_Status* status);

// Makes `to` the tensor that a serialized TensorProto describes.
TF_CAPI_EXPORT void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* to,
                                       TF_Status* status);

TF_CAPI_EXPORT size_t TF_TensorDefaultAlignment(void);
TF_CAPI_EXPORT bool TF_TensorIsAligned(const TF_Tensor* tensor);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_TENSOR_H_
