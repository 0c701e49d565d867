// Adding a serialized GraphDef to a graph. A failure leaves the graph as it
// was.
#ifndef TENSORFLOW_C_TF_IMPORT_H_
#define TENSORFLOW_C_TF_IMPORT_H_

#include "tensorflow/c/tf_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

// Options copy the strings that they are given. Names in them are those of the
// GraphDef, before any prefix.
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;

TF_CAPI_EXPORT TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
TF_CAPI_EXPORT void TF_DeleteImportGraphDefOptions(
    TF_ImportGraphDefOptions* options);

// Imported operations are named "prefix/name".
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsSetPrefix(
    TF_ImportGraphDefOptions* options, const char* prefix);

// For operations that ask for no device.
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsSetDefaultDevice(
    TF_ImportGraphDefOptions* options, const char* device);

// A name, or the prefix, that is taken gets a number after it instead of
// failing the import.
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsSetUniquifyNames(
    TF_ImportGraphDefOptions* options, unsigned char uniquify);
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsSetUniquifyPrefix(
    TF_ImportGraphDefOptions* options, unsigned char uniquify);

// Imported operations that use "name:index", or wait for "name", use
// `replacement` instead.
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsAddInputMapping(
    TF_ImportGraphDefOptions* options, const char* name, int index,
    TF_Output replacement);
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsRemapControlDependency(
    TF_ImportGraphDefOptions* options, const char* name,
    TF_Operation* replacement);

// Everything imported runs after `oper`.
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsAddControlDependency(
    TF_ImportGraphDefOptions* options, TF_Operation* oper);

// What the results are to hold, in order.
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsAddReturnOutput(
    TF_ImportGraphDefOptions* options, const char* name, int index);
TF_CAPI_EXPORT int TF_ImportGraphDefOptionsNumReturnOutputs(
    const TF_ImportGraphDefOptions* options);
TF_CAPI_EXPORT void TF_ImportGraphDefOptionsAddReturnOperation(
    TF_ImportGraphDefOptions* options, const char* name);
TF_CAPI_EXPORT int TF_ImportGraphDefOptionsNumReturnOperations(
    const TF_ImportGraphDefOptions* options);

// Results own the arrays and strings that they give out.
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;

TF_CAPI_EXPORT void TF_ImportGraphDefResultsReturnOutputs(
    TF_ImportGraphDefResults* results, int* count, TF_Output** outputs);
TF_CAPI_EXPORT void TF_ImportGraphDefResultsReturnOperations(
    TF_ImportGraphDefResults* results, int* count, TF_Operation*** opers);

// The input mappings that nothing used and that name nothing in the GraphDef.
// The second is the older name of the first.
TF_CAPI_EXPORT void TF_ImportGraphDefResultsMissingUnusedInputMappings(
    TF_ImportGraphDefResults* results, int* count, const char*** names,
    int** indexes);
TF_CAPI_EXPORT void TF_ImportGraphDefResultsUnusedInputMappings(
    TF_ImportGraphDefResults* results, int* count, const char*** names,
    int** indexes);

TF_CAPI_EXPORT void TF_DeleteImportGraphDefResults(
    TF_ImportGraphDefResults* results);

// Null on failure.
TF_CAPI_EXPORT TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(
    TF_Graph* graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions* options, TF_Status* status);

// `num_return_outputs` must be as many as the options ask for.
TF_CAPI_EXPORT void TF_GraphImportGraphDefWithReturnOutputs(
    TF_Graph* graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions* options, TF_Output* return_outputs,
    int num_return_outputs, TF_Status* status);

TF_CAPI_EXPORT void TF_GraphImportGraphDef(
    TF_Graph* graph, const TF_Buffer* graph_def,
    const TF_ImportGraphDefOptions* options, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_IMPORT_H_
