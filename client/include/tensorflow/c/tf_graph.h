// Graphs, and the operations and edges in them.
#ifndef TENSORFLOW_C_TF_GRAPH_H_
#define TENSORFLOW_C_TF_GRAPH_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensorflow/c/tf_buffer.h"
#include "tensorflow/c/tf_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// Thread-safe. A graph only grows, and its operations last as long as it does.
typedef struct TF_Graph TF_Graph;
typedef struct TF_Operation TF_Operation;

typedef struct TF_Input {
  TF_Operation* oper;
  int index;
} TF_Input;

typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

TF_CAPI_EXPORT TF_Graph* TF_NewGraph(void);

// The graph lives on until its last session is deleted.
TF_CAPI_EXPORT void TF_DeleteGraph(TF_Graph* graph);

// Null if there is none.
TF_CAPI_EXPORT TF_Operation* TF_GraphOperationByName(TF_Graph* graph,
                                                     const char* name);

// Start with `*position` at 0. Null after the last.
TF_CAPI_EXPORT TF_Operation* TF_GraphNextOperation(TF_Graph* graph,
                                                   size_t* position);

// Each writes the serialized message of that name.
TF_CAPI_EXPORT void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def,
                                       TF_Status* status);
TF_CAPI_EXPORT void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def,
                                     TF_Status* status);
TF_CAPI_EXPORT void TF_GraphGetOpDef(TF_Graph* graph, const char* op_type,
                                     TF_Buffer* op_def, TF_Status* status);
TF_CAPI_EXPORT void TF_OperationToNodeDef(TF_Operation* oper,
                                          TF_Buffer* node_def,
                                          TF_Status* status);

// A serialized OpList of the built-in ops, and KernelLists of those that can
// run, for the caller to delete.
TF_CAPI_EXPORT TF_Buffer* TF_GetAllOpList(void);
TF_CAPI_EXPORT TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status);
TF_CAPI_EXPORT TF_Buffer* TF_GetRegisteredKernelsForOp(const char* op_type,
                                                       TF_Status* status);

TF_CAPI_EXPORT const char* TF_OperationName(TF_Operation* oper);
TF_CAPI_EXPORT const char* TF_OperationOpType(TF_Operation* oper);
TF_CAPI_EXPORT const char* TF_OperationDevice(TF_Operation* oper);

// A reference variable's type is that of its value, plus 100.
TF_CAPI_EXPORT int TF_OperationNumOutputs(TF_Operation* oper);
TF_CAPI_EXPORT TF_DataType TF_OperationOutputType(TF_Output output);
TF_CAPI_EXPORT int TF_OperationNumInputs(TF_Operation* oper);
TF_CAPI_EXPORT TF_DataType TF_OperationInputType(TF_Input input);

// How many tensors a named argument of the op stands for.
TF_CAPI_EXPORT int TF_OperationOutputListLength(TF_Operation* oper,
                                                const char* argument,
                                                TF_Status* status);
TF_CAPI_EXPORT int TF_OperationInputListLength(TF_Operation* oper,
                                               const char* argument,
                                               TF_Status* status);

// The output that feeds `input`.
TF_CAPI_EXPORT TF_Output TF_OperationInput(TF_Input input);

// Functions that list edges write at most `capacity` of them, and return how
// many there are.
TF_CAPI_EXPORT void TF_OperationAllInputs(TF_Operation* oper, TF_Output* inputs,
                                          int capacity);
TF_CAPI_EXPORT int TF_OperationOutputNumConsumers(TF_Output output);
TF_CAPI_EXPORT int TF_OperationOutputConsumers(TF_Output output,
                                               TF_Input* consumers,
                                               int capacity);
TF_CAPI_EXPORT int TF_OperationNumControlInputs(TF_Operation* oper);
TF_CAPI_EXPORT int TF_OperationGetControlInputs(TF_Operation* oper,
                                                TF_Operation** control_inputs,
                                                int capacity);
TF_CAPI_EXPORT int TF_OperationNumControlOutputs(TF_Operation* oper);
TF_CAPI_EXPORT int TF_OperationGetControlOutputs(TF_Operation* oper,
                                                 TF_Operation** control_outputs,
                                                 int capacity);

// What is known of an output's shape before a run. An unknown rank or dimension
// is -1. Setting adds to what is known, and fails if it contradicts it.
TF_CAPI_EXPORT int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output,
                                            TF_Status* status);
TF_CAPI_EXPORT void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output,
                                           int64_t* dims, int num_dims,
                                           TF_Status* status);
TF_CAPI_EXPORT void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output,
                                           const int64_t* dims, int num_dims,
                                           TF_Status* status);

// If the output depends on no feed and no state, sets `*result` to its value,
// for the caller to delete, and returns 1.
TF_CAPI_EXPORT unsigned char TF_TryEvaluateConstant(TF_Graph* graph,
                                                    TF_Output output,
                                                    TF_Tensor** result,
                                                    TF_Status* status);

// These edit a finished operation. A session that already has the operation
// does not see the change.
TF_CAPI_EXPORT void TF_UpdateEdge(TF_Graph* graph, TF_Output source,
                                  TF_Input input, TF_Status* status);
TF_CAPI_EXPORT void TF_AddOperationControlInput(TF_Graph* graph,
                                                TF_Operation* oper,
                                                TF_Operation* input);
TF_CAPI_EXPORT void TF_RemoveAllControlInputs(TF_Graph* graph,
                                              TF_Operation* oper);
TF_CAPI_EXPORT void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* oper,
                                          const char* device);
TF_CAPI_EXPORT void TF_SetAttr(TF_Graph* graph, TF_Operation* oper,
                               const char* name, TF_Buffer* attr_value,
                               TF_Status* status);
TF_CAPI_EXPORT void TF_ClearAttr(TF_Graph* graph, TF_Operation* oper,
                                 const char* name, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_GRAPH_H_
