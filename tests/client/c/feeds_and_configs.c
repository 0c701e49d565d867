// What bindings rely on in a session: feeds of any shape, metadata after a
// failure, device_count, and a graph's versions.
#include "tensorflow/c/c_api_experimental.h"
#include "tests/client/c/support.h"

static const int32_t kValues[] = {1, 2, 3, 4, 5, 6, 7, 8};

static TF_Output Unary(TF_Graph* graph, const char* op, const char* name,
                       TF_Output x, const char* device) {
  TF_OperationDescription* description = TF_NewOperation(graph, op, name);
  TF_AddInput(description, x);
  TF_SetDevice(description, device);
  return Finish(description);
}

// A placeholder that asks for two rows of three.
static TF_Output Matrix(TF_Graph* graph) {
  const int64_t dims[] = {2, 3};
  TF_OperationDescription* description =
      TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(description, "dtype", TF_INT32);
  TF_SetAttrShape(description, "shape", dims, 2);
  return Finish(description);
}

static void FeedShapes(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output x = Matrix(graph);
  const TF_Output negated = Unary(graph, "Neg", "negated", x, "");
  const TF_Output fetches[] = {
      Unary(graph, "Shape", "shape", negated, ""),
      Unary(graph, "Size", "size", x, ""), Unary(graph, "Rank", "rank", x, ""),
      Unary(graph, "ZerosLike", "zeros", x, ""), negated};
  TF_Session* session = OpenSession(graph);
  // The declared shape comes first and last, so each plan runs after the other.
  const int64_t shapes[][3] = {{2, 2, 3}, {1, 2}, {2, 4, 2}, {2, 2, 3}};
  TF_Tensor* results[COUNT(fetches)];
  for (int i = 0; i < COUNT(shapes); ++i) {
    TF_Tensor* feed = IntTensor(shapes[i] + 1, (int)shapes[i][0], kValues);
    TF_SessionRun(session, NULL, &x, &feed, 1, fetches, results, COUNT(fetches),
                  NULL, 0, NULL, Status());
    Check();
    for (int k = 0; k < COUNT(fetches); ++k)
      PrintTensor(TF_OperationName(fetches[k].oper), results[k]);
    TF_DeleteTensor(feed);
  }

  TF_Tensor* scalar = IntScalar(7);
  const char* handle = NULL;
  TF_SessionPRunSetup(session, &x, 1, &negated, 1, NULL, 0, &handle, Status());
  Check();
  TF_SessionPRun(session, handle, &x, &scalar, 1, &negated, results, 1, NULL, 0,
                 Status());
  Check();
  PrintTensor("a partial run", results[0]);
  TF_DeletePRunHandle(handle);

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_DeprecatedSession* old = TF_NewDeprecatedSession(options, Status());
  TF_Buffer* graph_def = GraphDefOf(graph);
  TF_ExtendGraph(old, graph_def->data, graph_def->length, Status());
  const char* names[] = {"x", "negated"};
  TF_Run(old, NULL, names, &scalar, 1, names + 1, results, 1, NULL, 0, NULL,
         Status());
  Check();
  PrintTensor("the deprecated session", results[0]);
  TF_DeleteDeprecatedSession(old, Status());
  TF_DeleteBuffer(graph_def);
  TF_DeleteSessionOptions(options);
  TF_DeleteTensor(scalar);

  PrintRun("no such output", session, &x, 1, (TF_Output){negated.oper, 1});
  TF_CloseSession(session, Status());
  PrintRun("closed", session, &x, 1, negated);
  TF_DeleteSession(session, Status());
  TF_DeleteGraph(graph);
}

static void MetadataOfFailures(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output unfed = Unary(graph, "Neg", "y", Matrix(graph), "");
  TF_Session* session = OpenSession(graph);
  for (int traces = 0; traces < 2; ++traces) {
    TF_Buffer* options = TF_CreateRunOptions(traces);
    TF_Buffer* metadata = TF_NewBuffer();
    TF_Tensor* result = NULL;
    TF_SessionRun(session, options, NULL, NULL, 0, &unfed, &result, 1, NULL, 0,
                  metadata, Status());
    PrintCode("not fed");
    printf("metadata: %s, %d bytes\n", metadata->data ? "set" : "null",
           (int)metadata->length);
    TF_DeleteBuffer(metadata);
    TF_DeleteBuffer(options);
  }
  EndSession(session);
  TF_DeleteGraph(graph);
}

static void DeviceCounts(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output x = Placeholder(graph, "x");
  const TF_Output y = Unary(graph, "Neg", "y", x, "/cpu:1");
  TF_SessionOptions* options = TF_NewSessionOptions();
  for (int cpus = 3; cpus >= 0; cpus -= 3) {
    TF_Buffer* config = TF_CreateConfig(0, 0, cpus);
    TF_SetConfig(options, config->data, config->length, Status());
    TF_DeleteBuffer(config);
    TF_Session* session = TF_NewSession(graph, options, Status());
    PrintCode(cpus > 0 ? "three CPUs" : "no CPU");
    if (session == NULL) continue;
    TF_DeviceList* list = TF_SessionListDevices(session, Status());
    for (int i = 0; i < TF_DeviceListCount(list); ++i)
      printf("%s %s\n", TF_DeviceListType(list, i, Status()),
             TF_DeviceListName(list, i, Status()));
    const char* last = TF_DeviceListName(list, cpus - 1, Status());
    PrintRun("on the second", session, &x, 4, y);
    PrintRun("on the last", session, &x, 4, Unary(graph, "Neg", "z", y, last));
    PrintRun("past the last", session, &x, 4,
             Unary(graph, "Neg", "w", y, "/device:CPU:3"));
    TF_DeleteDeviceList(list);
    EndSession(session);
  }
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
}

// Imports a GraphDef that has only `versions`, in which `field` is `value`.
static void Version(const char* label, int field, int value) {
  const unsigned char bytes[] = {4 << 3 | 2, 3, field << 3, value % 128 + 128,
                                 value / 128};
  const TF_Buffer graph_def = {bytes, sizeof bytes, NULL};
  TF_Graph* graph = TF_NewGraph();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(graph, &graph_def, options, Status());
  PrintCode(label);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteGraph(graph);
}

static void OddNodes(void) {
  TF_Graph* graph = TF_NewGraph();
  const int64_t dims[] = {-1, 3};
  for (int rank = 0; rank <= 2; rank += 2) {
    TF_OperationDescription* description =
        TF_NewOperation(graph, "Variable", rank > 0 ? "matrix" : "open");
    TF_SetAttrType(description, "dtype", TF_INT32);
    TF_SetAttrShape(description, "shape", dims, rank);
    printf("an old variable has rank %d\n",
           TF_GraphGetTensorNumDims(graph, Finish(description), Status()));
  }
  TF_Session* session = OpenSession(graph);
  const TF_Output named = Constant(graph, "list(int) [1 2]", 1);
  printf("%s\n", TF_OperationName(named.oper));
  PrintRun("an odd name", session, NULL, 0, named);
  EndSession(session);
  TF_DeleteGraph(graph);
}

int main(void) {
  FeedShapes();
  MetadataOfFailures();
  DeviceCounts();
  Version("a newer producer", 1, 9999);
  Version("this consumer", 2, 2129);
  Version("a newer consumer", 2, 2130);
  Version("another is bad", 3, 2128);
  Version("this one is bad", 3, 2129);
  OddNodes();
  return 0;
}
