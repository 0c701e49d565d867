// Loads a SavedModel and runs a signature that takes one float tensor, through
// a callable.
//
//   serve_model MODEL [CLUSTER]
//
// Each unknown dimension of the input is 1, and each element 1.0. It prints the
// first element of each float result.
#include <stdio.h>
#include <stdlib.h>
#include <troupe/c_api.h>

enum { kMaxRank = 8, kMaxResults = 8 };

static void Fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void Check(const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) Fail(TF_Message(status));
}

static TF_Tensor* Ones(Troupe_TensorSpec spec) {
  int64_t dims[kMaxRank];
  size_t count = 1;
  if (spec.type != TF_FLOAT || spec.num_dims < 0 || spec.num_dims > kMaxRank)
    Fail("the input must be a float tensor of known rank");
  for (int axis = 0; axis < spec.num_dims; ++axis) {
    dims[axis] = spec.dims[axis] < 0 ? 1 : spec.dims[axis];
    count *= dims[axis];
  }
  TF_Tensor* tensor =
      TF_AllocateTensor(TF_FLOAT, dims, spec.num_dims, count * sizeof(float));
  if (tensor == NULL) Fail("the input is too large");
  for (size_t i = 0; i < count; ++i) ((float*)TF_TensorData(tensor))[i] = 1;
  return tensor;
}

int main(int argc, char** argv) {
  if (argc < 2) Fail("usage: serve_model MODEL [CLUSTER]");
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  if (argc > 2) TF_SetTarget(options, argv[2]);
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(
      options, NULL, argv[1], &tag, 1, graph, NULL, status);
  Check(status);

  // The workers compile the plan once, here, and keep it until it is released.
  Troupe_Callable* serve =
      Troupe_MakeSignatureCallable(session, "serving_default", status);
  Check(status);
  const int num_results = Troupe_CallableNumFetches(serve);
  if (Troupe_CallableNumFeeds(serve) != 1 || num_results > kMaxResults)
    Fail("the signature must have one input and at most 8 results");

  TF_Tensor* input = Ones(Troupe_CallableFeed(serve, 0));
  TF_Tensor* results[kMaxResults];
  const Troupe_RunOptions run_options = {.timeout_ms = 10000};
  Troupe_RunCallable(serve, &run_options, &input, 1, results, num_results,
                     status);
  Check(status);
  for (int i = 0; i < num_results; ++i) {
    if (TF_TensorType(results[i]) == TF_FLOAT &&
        TF_TensorElementCount(results[i]) > 0)
      printf("result %d starts with %g\n", i,
             *(const float*)TF_TensorData(results[i]));
    TF_DeleteTensor(results[i]);
  }

  TF_DeleteTensor(input);
  Troupe_ReleaseCallable(serve, status);
  Check(status);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
