// What Troupe adds to TensorFlow's C API.
#ifndef TROUPE_C_API_H_
#define TROUPE_C_API_H_

#include "tensorflow/c/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Variables and tables in `container` are shared with the cluster's other
// sessions that name it. "" is the container of a variable that names none.
TF_CAPI_EXPORT void Troupe_SessionOptionsShareContainer(
    TF_SessionOptions* options, const char* container);

// Ends the runs that were given it, from any thread. It must outlive them.
typedef struct Troupe_Cancellation Troupe_Cancellation;

TF_CAPI_EXPORT Troupe_Cancellation* Troupe_NewCancellation(void);
TF_CAPI_EXPORT void Troupe_Cancel(Troupe_Cancellation* cancellation);
TF_CAPI_EXPORT void Troupe_DeleteCancellation(
    Troupe_Cancellation* cancellation);

// A plan that the workers hold ready. Many threads may run it at once. It may
// outlive its session, whose end makes its runs FAILED_PRECONDITION.
typedef struct Troupe_Callable Troupe_Callable;

TF_CAPI_EXPORT Troupe_Callable* Troupe_MakeCallable(
    TF_Session* session, const TF_Output* feeds, int num_feeds,
    const TF_Output* fetches, int num_fetches,
    const TF_Operation* const* targets, int num_targets, TF_Status* status);

// For a signature of a SavedModel. Feeds and fetches are in the order of their
// keys.
TF_CAPI_EXPORT Troupe_Callable* Troupe_MakeSignatureCallable(
    TF_Session* session, const char* signature, TF_Status* status);

// Frees the plan on every worker, and deletes the callable, which may be null.
TF_CAPI_EXPORT void Troupe_ReleaseCallable(Troupe_Callable* callable,
                                           TF_Status* status);

// What is known of a feed or a fetch. It points into the callable.
typedef struct Troupe_TensorSpec {
  const char* name;  // Null if the index is out of range.
  TF_DataType type;
  int num_dims;  // An unknown rank or dimension is -1.
  const int64_t* dims;
} Troupe_TensorSpec;

TF_CAPI_EXPORT int Troupe_CallableNumFeeds(const Troupe_Callable* callable);
TF_CAPI_EXPORT Troupe_TensorSpec
Troupe_CallableFeed(const Troupe_Callable* callable, int index);
TF_CAPI_EXPORT int Troupe_CallableNumFetches(const Troupe_Callable* callable);
TF_CAPI_EXPORT Troupe_TensorSpec
Troupe_CallableFetch(const Troupe_Callable* callable, int index);

// Zero means "not set" for each.
typedef struct Troupe_RunOptions {
  int64_t timeout_ms;
  Troupe_Cancellation* cancellation;
} Troupe_RunOptions;

// `options` may be null. The caller deletes the fetches, which are all null
// after a failure.
TF_CAPI_EXPORT void Troupe_RunCallable(const Troupe_Callable* callable,
                                       const Troupe_RunOptions* options,
                                       TF_Tensor* const* feeds, int num_feeds,
                                       TF_Tensor** fetches, int num_fetches,
                                       TF_Status* status);

// Writes the results into the caller's numeric tensors, which must have their
// types and shapes.
TF_CAPI_EXPORT void Troupe_RunCallableInto(const Troupe_Callable* callable,
                                           const Troupe_RunOptions* options,
                                           TF_Tensor* const* feeds,
                                           int num_feeds,
                                           TF_Tensor* const* buffers,
                                           int num_buffers, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif  // TROUPE_C_API_H_
