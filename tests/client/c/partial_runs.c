// Partial runs, and the deprecated session.
#include "tests/client/c/support.h"

static void PrintStep(const char* label, TF_Tensor* input, TF_Tensor* result) {
  TF_DeleteTensor(input);
  if (result != NULL) {
    PrintTensor(label, result);
  } else {
    PrintCode(label);
  }
}

// Either of `feed` and `fetch` may be null.
static void Step(const char* label, TF_Session* session, const char* handle,
                 const TF_Output* feed, int32_t value, const TF_Output* fetch) {
  TF_Tensor* input = IntScalar(value);
  TF_Tensor* result = NULL;
  TF_SessionPRun(session, handle, feed, &input, feed != NULL, fetch, &result,
                 fetch != NULL, NULL, 0, Status());
  PrintStep(label, input, result);
}

static const char* SetUp(TF_Session* session, const TF_Output* feeds,
                         const TF_Output* fetches) {
  const char* handle = NULL;
  TF_SessionPRunSetup(session, feeds, 2, fetches, 2, NULL, 0, &handle,
                      Status());
  Check();
  return handle;
}

static void Staged(TF_Graph* graph, const TF_Output* feeds,
                   const TF_Output* fetches, TF_Output other) {
  TF_Session* session = OpenSession(graph);
  const char* first = SetUp(session, feeds, fetches);
  const char* second = SetUp(session, feeds, fetches);
  Step("first square", session, first, &feeds[0], 3, &fetches[0]);
  Step("second square", session, second, &feeds[0], 4, &fetches[0]);
  Step("fed twice", session, first, &feeds[0], 5, &fetches[1]);
  Step("fetched twice", session, first, NULL, 0, &fetches[0]);
  Step("missing feed", session, first, NULL, 0, &fetches[1]);
  Step("undeclared fetch", session, first, NULL, 0, &other);
  Step("first total", session, first, &feeds[1], 100, &fetches[1]);
  Step("after the end", session, first, NULL, 0, &fetches[1]);
  Step("second feed alone", session, second, &feeds[1], 200, NULL);
  Step("second total", session, second, NULL, 0, &fetches[1]);
  TF_DeletePRunHandle(first);
  TF_DeletePRunHandle(second);

  const char* abandoned = SetUp(session, feeds, fetches);
  Step("abandoned square", session, abandoned, &feeds[0], 6, &fetches[0]);
  EndSession(session);
  TF_DeletePRunHandle(abandoned);
}

static void Deprecated(const TF_Buffer* graph_def) {
  const char* feeds[] = {"a:0", "b:0"};
  const char* fetches[] = {"square:0", "total:0"};
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_DeprecatedSession* session = TF_NewDeprecatedSession(options, Status());
  TF_ExtendGraph(session, graph_def->data, graph_def->length, Status());
  Check();

  TF_Tensor* input = IntScalar(9);
  TF_Tensor* result = NULL;
  TF_Run(session, NULL, feeds, &input, 1, fetches, &result, 1, NULL, 0, NULL,
         Status());
  PrintStep("TF_Run", input, result);

  const char* handle = NULL;
  TF_PRunSetup(session, feeds, 2, fetches, 2, NULL, 0, &handle, Status());
  Check();
  for (int i = 0; i < 2; ++i) {
    input = IntScalar(i + 2);
    TF_PRun(session, handle, &feeds[i], &input, 1, &fetches[i], &result, 1,
            NULL, 0, Status());
    PrintStep("TF_PRun", input, result);
  }
  TF_DeletePRunHandle(handle);

  TF_DeviceList* devices = TF_DeprecatedSessionListDevices(session, Status());
  printf("the first device is a %s\n", TF_DeviceListType(devices, 0, Status()));
  TF_DeviceListName(devices, TF_DeviceListCount(devices), Status());
  PrintCode("past the last device");
  TF_DeleteDeviceList(devices);
  TF_CloseDeprecatedSession(session, Status());
  TF_DeleteDeprecatedSession(session, Status());
  TF_Reset(options, NULL, 0, Status());
  PrintCode("reset");
  TF_DeleteSessionOptions(options);
}

int main(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output feeds[] = {Placeholder(graph, "a"), Placeholder(graph, "b")};
  const TF_Output square = Binary(graph, "Mul", "square", feeds[0], feeds[0]);
  const TF_Output fetches[] = {
      square, Binary(graph, "AddV2", "total", square, feeds[1])};
  Staged(graph, feeds, fetches, Constant(graph, "other", 1));
  TF_Buffer* graph_def = GraphDefOf(graph);
  Deprecated(graph_def);
  TF_DeleteBuffer(graph_def);
  TF_DeleteGraph(graph);
  return 0;
}
