// Adding the operations that compute gradients.
#ifndef TENSORFLOW_C_TF_GRADIENTS_H_
#define TENSORFLOW_C_TF_GRADIENTS_H_

#include "tensorflow/c/tf_graph.h"

#ifdef __cplusplus
extern "C" {
#endif

// Writes to `dy[i]` the derivative, by `x[i]`, of the sum of all the elements
// of the `y`. They are weighted by `dx`, which has `ny` tensors, unless that is
// null. An x may be a variable or its handle.
//
// If something like StopGradient keeps every gradient from an x, its `dy` has a
// null operation. An x that no y is computed from is INVALID_ARGUMENT, and an
// op on the way that has no gradient is NOT_FOUND. A failure leaves the graph
// as it was.
TF_CAPI_EXPORT void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny,
                                    TF_Output* x, int nx, TF_Output* dx,
                                    TF_Status* status, TF_Output* dy);

// The same, with new operations named "prefix/...". It is INVALID_ARGUMENT if
// the graph has such a name already. Null means "gradients", which is numbered
// if it is taken.
TF_CAPI_EXPORT void TF_AddGradientsWithPrefix(TF_Graph* graph,
                                              const char* prefix, TF_Output* y,
                                              int ny, TF_Output* x, int nx,
                                              TF_Output* dx, TF_Status* status,
                                              TF_Output* dy);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_C_TF_GRADIENTS_H_
