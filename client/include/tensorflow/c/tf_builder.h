// Adding operations and loops to a graph.
#ifndef TENSORFLOW_C_TF_BUILDER_H_
#define TENSORFLOW_C_TF_BUILDER_H_

#include "tensorflow/c/tf_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

// An operation in the making. It copies what it is given, and its mistakes show
// when it is finished.
typedef struct TF_OperationDescription TF_OperationDescription;

// `op_type` names an op, or a function of the graph.
TF_CAPI_EXPORT TF_OperationDescription* TF_NewOperation(TF_Graph* graph,
                                                        const char* op_type,
                                                        const char* name);

// Adds the operation and deletes the description. Type and count attributes are
// worked out from the inputs. Null on failure, which leaves the graph as it
// was.
TF_CAPI_EXPORT TF_Operation* TF_FinishOperation(
    TF_OperationDescription* description, TF_Status* status);

// The same as the two above: the graph's lock is never the caller's to hold.
TF_CAPI_EXPORT TF_OperationDescription* TF_NewOperationLocked(
    TF_Graph* graph, const char* op_type, const char* name);
TF_CAPI_EXPORT TF_Operation* TF_FinishOperationLocked(
    TF_OperationDescription* description, TF_Status* status);

// Call one of these for each of the op's arguments, in order.
TF_CAPI_EXPORT void TF_AddInput(TF_OperationDescription* description,
                                TF_Output input);
TF_CAPI_EXPORT void TF_AddInputList(TF_OperationDescription* description,
                                    const TF_Output* inputs, int count);

TF_CAPI_EXPORT void TF_AddControlInput(TF_OperationDescription* description,
                                       TF_Operation* input);
TF_CAPI_EXPORT void TF_SetDevice(TF_OperationDescription* description,
                                 const char* device);

// The two are placed on the same device.
TF_CAPI_EXPORT void TF_ColocateWith(TF_OperationDescription* description,
                                    TF_Operation* other);

TF_CAPI_EXPORT void TF_SetAttrString(TF_OperationDescription* description,
                                     const char* name, const void* value,
                                     size_t length);
TF_CAPI_EXPORT void TF_SetAttrStringList(TF_OperationDescription* description,
                                         const char* name,
                                         const void* const* values,
                                         const size_t* lengths, int count);
TF_CAPI_EXPORT void TF_SetAttrInt(TF_OperationDescription* description,
                                  const char* name, int64_t value);
TF_CAPI_EXPORT void TF_SetAttrIntList(TF_OperationDescription* description,
                                      const char* name, const int64_t* values,
                                      int count);
TF_CAPI_EXPORT void TF_SetAttrFloat(TF_OperationDescription* description,
                                    const char* name, float value);
TF_CAPI_EXPORT void TF_SetAttrFloatList(TF_OperationDescription* description,
                                        const char* name, const float* values,
                                        int count);
TF_CAPI_EXPORT void TF_SetAttrBool(TF_OperationDescription* description,
                                   const char* name, unsigned char value);
TF_CAPI_EXPORT void TF_SetAttrBoolList(TF_OperationDescription* description,
                                       const char* name,
                                       const unsigned char* values, int count);
TF_CAPI_EXPORT void TF_SetAttrType(TF_OperationDescription* description,
                                   const char* name, TF_DataType value);
TF_CAPI_EXPORT void TF_SetAttrTypeList(TF_OperationDescription* description,
                                       const char* name,
                                       const TF_DataType* values, int count);
TF_CAPI_EXPORT void TF_SetAttrFuncName(TF_OperationDescription* description,
                                       const char* name, const char* function,
                                       size_t length);

// For a function's body: the value is that of the function's attribute
// `placeholder`.
TF_CAPI_EXPORT void TF_SetAttrPlaceholder(TF_OperationDescription* description,
                                          const char* name,
                                          const char* placeholder);

// An unknown rank or dimension is -1.
TF_CAPI_EXPORT void TF_SetAttrShape(TF_OperationDescription* description,
                                    const char* name, const int64_t* dims,
                                    int num_dims);
TF_CAPI_EXPORT void TF_SetAttrShapeList(TF_OperationDescription* description,
                                        const char* name,
                                        const int64_t* const* dims,
                                        const int* num_dims, int count);

TF_CAPI_EXPORT void TF_SetAttrTensor(TF_OperationDescription* description,
                                     const char* name, TF_Tensor* value,
                                     TF_Status* status);
TF_CAPI_EXPORT void TF_SetAttrTensorList(TF_OperationDescription* description,
                                         const char* name,
                                         TF_Tensor* const* values, int count,
                                         TF_Status* status);

// From serialized TensorShapeProto and AttrValue messages.
TF_CAPI_EXPORT void TF_SetAttrTensorShapeProto(
    TF_OperationDescription* description, const char* name, const void* proto,
    size_t length, TF_Status* status);
TF_CAPI_EXPORT void TF_SetAttrTensorShapeProtoList(
    TF_OperationDescription* description, const char* name,
    const void* const* protos, const size_t* lengths, int count,
    TF_Status* status);
TF_CAPI_EXPORT void TF_SetAttrValueProto(TF_OperationDescription* description,
                                         const char* name, const void* proto,
                                         size_t length, TF_Status* status);

// A loop in the making. Build the condition and the body in their own graphs,
// from their inputs, and set `cond_output`, `body_outputs` and `name`.
typedef struct TF_WhileParams {
  const int ninputs;
  TF_Graph* const cond_graph;
  const TF_Output* const cond_inputs;
  TF_Output cond_output;  // A bool scalar.
  TF_Graph* const body_graph;
  const TF_Output* const body_inputs;
  TF_Output* const body_outputs;  // The variables' next values.
  const char* name;
} TF_WhileParams;

// `inputs` are the first values of the loop's variables. If this succeeds, call
// one of the two below, which free what the parameters hold.
TF_CAPI_EXPORT TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs,
                                          int num_inputs, TF_Status* status);

// Adds the loop to the graph, and writes the variables' last values to
// `outputs`.
TF_CAPI_EXPORT void TF_FinishWhile(const TF_WhileParams* params,
                                   TF_Status* status, TF_Output* outputs);
TF_CAPI_EXPORT void TF_AbortWhile(const TF_WhileParams* params);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_BUILDER_H_
