// Uses what release 0.1.0 adds to TensorFlow's C API, and each struct of that
// API by its fields. names/c_declarations.txt has the rest of it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorflow/c/c_api.h>
#include <tensorflow/c/c_api_macros.h>
#include <tensorflow/c/eager/c_api.h>
#include <tensorflow/c/tf_attributes.h>
#include <tensorflow/c/tf_attrtype.h>
#include <tensorflow/c/tf_buffer.h>
#include <tensorflow/c/tf_builder.h>
#include <tensorflow/c/tf_datatype.h>
#include <tensorflow/c/tf_function.h>
#include <tensorflow/c/tf_graph.h>
#include <tensorflow/c/tf_import.h>
#include <tensorflow/c/tf_session.h>
#include <tensorflow/c/tf_status.h>
#include <tensorflow/c/tf_tensor.h>
#include <tensorflow/c/tf_tstring.h>
#include <tensorflow/c/tf_unsupported.h>
#include <tensorflow/core/platform/ctstring.h>
#include <troupe/c_api.h>

static void Require(int holds, int line, const TF_Status* status) {
  if (holds) return;
  fprintf(stderr, "line %d failed: %s\n", line, TF_Message(status));
  exit(1);
}
#define REQUIRE(condition) \
  Require((condition) && TF_GetCode(status) == TF_OK, __LINE__, status)

static TF_Tensor* Row(float value) {
  const int64_t dims[] = {1, 4};
  TF_Tensor* row = TF_AllocateTensor(TF_FLOAT, dims, 2, 4 * sizeof(float));
  for (int i = 0; i < 4; ++i) ((float*)TF_TensorData(row))[i] = value;
  return row;
}

static float First(const TF_Tensor* tensor) {
  return *(const float*)TF_TensorData(tensor);
}

// The graph squares "x".
static void Build(TF_Graph* graph, TF_Output* x, TF_Output* y,
                  TF_Status* status) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  *x = (TF_Output){.oper = TF_FinishOperation(node, status), .index = 0};
  node = TF_NewOperation(graph, "Square", "y");
  TF_AddInput(node, *x);
  *y = (TF_Output){TF_FinishOperation(node, status), 0};
  const TF_Input input = {.oper = y->oper, .index = 0};
  REQUIRE(TF_OperationInput(input).oper == x->oper);
  const TF_AttrMetadata type =
      TF_OperationGetAttrMetadata(y->oper, "T", status);
  REQUIRE(!type.is_list && type.list_size == -1 && type.type == TF_ATTR_TYPE &&
          type.total_size == -1);

  TF_WhileParams loop = TF_NewWhile(graph, x, 1, status);
  REQUIRE(loop.ninputs == 1 && loop.cond_graph && loop.cond_inputs &&
          !loop.cond_output.oper && loop.body_graph && loop.body_inputs &&
          loop.body_outputs && !loop.name);
  TF_AbortWhile(&loop);
  TF_Buffer* bytes = TF_NewBuffer();
  TF_GraphToGraphDef(graph, bytes, status);
  REQUIRE(bytes->data && bytes->length > 0 && bytes->data_deallocator);
  TF_DeleteBuffer(bytes);
}

static void UseCallables(const char* cluster, TF_Status* status) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x, y;
  Build(graph, &x, &y, status);
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetTarget(options, cluster);
  Troupe_SessionOptionsShareContainer(options, "shared");
  TF_Session* session = TF_NewSession(graph, options, status);
  REQUIRE(session);
  TF_Tensor *feed = Row(3), *buffer = Row(0), *fetch = NULL;
  TF_SessionRun(session, NULL, &x, &feed, 1, &y, &fetch, 1, NULL, 0, NULL,
                status);
  REQUIRE(fetch && First(fetch) == 9);
  TF_DeleteTensor(fetch);

  Troupe_Callable* square =
      Troupe_MakeCallable(session, &x, 1, &y, 1, NULL, 0, status);
  REQUIRE(square);
  Troupe_Cancellation* cancellation = Troupe_NewCancellation();
  const Troupe_RunOptions run = {.timeout_ms = 60000,
                                 .cancellation = cancellation};
  Troupe_RunCallable(square, &run, &feed, 1, &fetch, 1, status);
  REQUIRE(fetch && First(fetch) == 9);
  Troupe_RunCallableInto(square, NULL, &feed, 1, &buffer, 1, status);
  REQUIRE(First(buffer) == 9);
  Troupe_Cancel(cancellation);
  Troupe_RunCallableInto(square, &run, &feed, 1, &buffer, 1, status);
  Require(TF_GetCode(status) == TF_CANCELLED, __LINE__, status);
  Troupe_DeleteCancellation(cancellation);
  Troupe_ReleaseCallable(square, status);
  TF_DeleteSession(session, status);
  REQUIRE(TF_Version());
  TF_DeleteTensor(feed);
  TF_DeleteTensor(buffer);
  TF_DeleteTensor(fetch);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
}

static void UseASignature(TF_Status* status) {
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(
      options, NULL, "keras_job/model", &tag, 1, graph, NULL, status);
  REQUIRE(session);
  Troupe_Callable* serve =
      Troupe_MakeSignatureCallable(session, "serving_default", status);
  REQUIRE(serve && Troupe_CallableNumFeeds(serve) == 1 &&
          Troupe_CallableNumFetches(serve) == 1);
  const Troupe_TensorSpec feed = Troupe_CallableFeed(serve, 0);
  REQUIRE(feed.name && feed.type == TF_FLOAT && feed.num_dims == 2 &&
          feed.dims[1] == 4 && !Troupe_CallableFetch(serve, 1).name);
  Troupe_ReleaseCallable(serve, status);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
}

static void UseEagerOpsAndStrings(TF_Status* status) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  TF_Tensor* row = Row(16);
  TFE_TensorHandle *input = TFE_NewTensorHandle(row, status), *output = NULL;
  TFE_Op* op = TFE_NewOp(context, "Sqrt", status);
  TFE_OpAddInput(op, input, status);
  int count = 1;
  TFE_Execute(op, &output, &count, status);
  REQUIRE(output);
  TF_Tensor* root = TFE_TensorHandleResolve(output, status);
  REQUIRE(root && First(root) == 4);
  TF_DeleteTensor(root);
  TF_DeleteTensor(row);
  TFE_DeleteTensorHandle(output);
  TFE_DeleteTensorHandle(input);
  TFE_DeleteOp(op);
  TFE_DeleteContext(context);
  TFE_DeleteContextOptions(options);

  TF_TString text;
  TF_StringInit(&text);
  TF_StringCopy(&text, "troupe", 6);
  REQUIRE(sizeof text == 24 && TF_TString_GetSize(&text) == 6 &&
          memcmp(TF_StringGetDataPointer(&text), "troupe", 6) == 0);
  TF_StringDealloc(&text);
}

int main(int argc, char** argv) {
  TF_Status* status = TF_NewStatus();
  REQUIRE(argc == 2);
  UseCallables(argv[1], status);
  UseASignature(status);
  UseEagerOpsAndStrings(status);
  TF_DeleteStatus(status);
  return 0;
}
