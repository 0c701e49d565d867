// Reading an operation's attributes. One that is missing, or of another kind,
// is INVALID_ARGUMENT. A list is cut to the room that the caller gives.
#ifndef TENSORFLOW_C_TF_ATTRIBUTES_H_
#define TENSORFLOW_C_TF_ATTRIBUTES_H_

#include "tensorflow/c/tf_attrtype.h"
#include "tensorflow/c/tf_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size;  // -1 if it is no list.
  TF_AttrType type;
  // The bytes of all its strings, or the dimensions of all its shapes. -1 for
  // other kinds, an unknown rank or an empty list.
  int64_t total_size;
} TF_AttrMetadata;

TF_CAPI_EXPORT TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper,
                                                           const char* name,
                                                           TF_Status* status);

// Attributes are sorted by name. The name is written without a final zero.
TF_CAPI_EXPORT int TF_OperationGetNumAttrs(TF_Operation* oper);
TF_CAPI_EXPORT int TF_OperationGetAttrNameLength(TF_Operation* oper, int index);
TF_CAPI_EXPORT void TF_OperationGetAttrName(TF_Operation* oper, int index,
                                            char* name, TF_Status* status);

// Strings are written without a final zero. `values` point into `storage`.
TF_CAPI_EXPORT void TF_OperationGetAttrString(TF_Operation* oper,
                                              const char* name, void* value,
                                              size_t capacity,
                                              TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrStringList(
    TF_Operation* oper, const char* name, void** values, size_t* lengths,
    int capacity, void* storage, size_t storage_size, TF_Status* status);

TF_CAPI_EXPORT void TF_OperationGetAttrInt(TF_Operation* oper, const char* name,
                                           int64_t* value, TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrIntList(TF_Operation* oper,
                                               const char* name,
                                               int64_t* values, int capacity,
                                               TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrFloat(TF_Operation* oper,
                                             const char* name, float* value,
                                             TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrFloatList(TF_Operation* oper,
                                                 const char* name,
                                                 float* values, int capacity,
                                                 TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrBool(TF_Operation* oper,
                                            const char* name,
                                            unsigned char* value,
                                            TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrBoolList(TF_Operation* oper,
                                                const char* name,
                                                unsigned char* values,
                                                int capacity,
                                                TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrType(TF_Operation* oper,
                                            const char* name,
                                            TF_DataType* value,
                                            TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrTypeList(TF_Operation* oper,
                                                const char* name,
                                                TF_DataType* values,
                                                int capacity,
                                                TF_Status* status);

// `dims` of a list point into `storage`, whose size is in dimensions.
TF_CAPI_EXPORT void TF_OperationGetAttrShape(TF_Operation* oper,
                                             const char* name, int64_t* dims,
                                             int capacity, TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrShapeList(
    TF_Operation* oper, const char* name, int64_t** dims, int* num_dims,
    int capacity, int64_t* storage, int storage_size, TF_Status* status);

// The caller deletes the tensors, and the buffers of a list.
TF_CAPI_EXPORT void TF_OperationGetAttrTensor(TF_Operation* oper,
                                              const char* name,
                                              TF_Tensor** value,
                                              TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrTensorList(TF_Operation* oper,
                                                  const char* name,
                                                  TF_Tensor** values,
                                                  int capacity,
                                                  TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrTensorShapeProto(TF_Operation* oper,
                                                        const char* name,
                                                        TF_Buffer* value,
                                                        TF_Status* status);
TF_CAPI_EXPORT void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* oper,
                                                            const char* name,
                                                            TF_Buffer** values,
                                                            int capacity,
                                                            TF_Status* status);

// An attribute of any kind, as a serialized AttrValue.
TF_CAPI_EXPORT void TF_OperationGetAttrValueProto(TF_Operation* oper,
                                                  const char* name,
                                                  TF_Buffer* value,
                                                  TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_ATTRIBUTES_H_
