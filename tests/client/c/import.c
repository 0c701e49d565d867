// Importing GraphDefs into a graph that has nodes and a live session.
#include "tests/client/c/support.h"

// y = (x + two) * two, where the sum waits for "gate" and lies with "two".
static TF_Buffer* MakeGraphDef(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output x = Placeholder(graph, "x");
  const TF_Output two = Constant(graph, "two", 2);
  TF_OperationDescription* sum = DescribeBinary(graph, "AddV2", "sum", x, two);
  TF_AddControlInput(sum, Finish(TF_NewOperation(graph, "NoOp", "gate")).oper);
  TF_ColocateWith(sum, two.oper);
  Binary(graph, "Mul", "y", Finish(sum), two);
  TF_Buffer* graph_def = GraphDefOf(graph);
  TF_DeleteGraph(graph);
  return graph_def;
}

static void PrintColocation(TF_Operation* oper) {
  char storage[64];
  void* group = NULL;
  size_t length = 0;
  TF_OperationGetAttrStringList(oper, "_class", &group, &length, 1, storage,
                                sizeof storage, Status());
  Check();
  printf("%s lies with %.*s\n", TF_OperationName(oper), (int)length,
         (const char*)group);
}

// Prints the results, and deletes them and the options.
static void Import(const char* label, TF_Graph* graph,
                   const TF_Buffer* graph_def,
                   TF_ImportGraphDefOptions* options) {
  TF_ImportGraphDefResults* results =
      TF_GraphImportGraphDefWithResults(graph, graph_def, options, Status());
  TF_DeleteImportGraphDefOptions(options);
  PrintCode(label);
  printf("%d operations\n", CountOperations(graph));
  if (results == NULL) return;
  int count = 0;
  TF_Output* outputs = NULL;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  for (int i = 0; i < count; ++i)
    printf("returned %s:%d\n", TF_OperationName(outputs[i].oper),
           outputs[i].index);
  TF_Operation** opers = NULL;
  TF_ImportGraphDefResultsReturnOperations(results, &count, &opers);
  for (int i = 0; i < count; ++i) PrintOperation(opers[i]);
  const char** names = NULL;
  int* indexes = NULL;
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names,
                                                     &indexes);
  for (int i = 0; i < count; ++i)
    printf("unused %s:%d\n", names[i], indexes[i]);
  TF_DeleteImportGraphDefResults(results);
}

static TF_ImportGraphDefOptions* Options(const char* prefix) {
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, prefix);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "two");
  TF_ImportGraphDefOptionsAddReturnOperation(options, "sum");
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  return options;
}

static void ImportMapped(TF_Graph* graph, const TF_Buffer* graph_def) {
  char name[] = "x";
  const TF_Output y = First(TF_GraphOperationByName(graph, "y"));
  TF_ImportGraphDefOptions* options = Options("mapped");
  TF_ImportGraphDefOptionsAddInputMapping(options, name, 0, y);
  name[0] = '?';  // The options have their own copy.
  TF_ImportGraphDefOptionsAddInputMapping(options, "two", 3, y);
  TF_ImportGraphDefOptionsRemapControlDependency(
      options, "gate", TF_GraphOperationByName(graph, "two"));
  TF_ImportGraphDefOptionsAddControlDependency(
      options, TF_GraphOperationByName(graph, "gate"));
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  printf("asking for %d outputs and %d operations\n",
         TF_ImportGraphDefOptionsNumReturnOutputs(options),
         TF_ImportGraphDefOptionsNumReturnOperations(options));
  Import("mapped", graph, graph_def, options);
  PrintColocation(TF_GraphOperationByName(graph, "mapped/sum"));
}

static void ImportRenamed(TF_Graph* graph, const TF_Buffer* graph_def) {
  for (int round = 0; round < 2; ++round) {
    TF_ImportGraphDefOptions* options = Options("");
    TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
    Import("unique names", graph, graph_def, options);
  }
  PrintColocation(TF_GraphOperationByName(graph, "sum_2"));
  TF_ImportGraphDefOptions* options = Options("mapped");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  Import("unique prefix", graph, graph_def, options);
}

static void ImportBadly(TF_Graph* graph, const TF_Buffer* graph_def) {
  const TF_Buffer garbage = {"\xff\xff\xff", 3, NULL};
  Import("names taken", graph, graph_def, Options(""));
  Import("bad prefix", graph, graph_def, Options("a b"));
  Import("garbage", graph, &garbage, Options("bad"));

  TF_ImportGraphDefOptions* options = Options("bad");
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 1);
  Import("no such output", graph, graph_def, options);
  options = Options("bad");
  TF_ImportGraphDefOptionsAddReturnOperation(options, "absent");
  Import("no such operation", graph, graph_def, options);
  options = Options("bad");
  const TF_Output y = First(TF_GraphOperationByName(graph, "y"));
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0,
                                          Binary(graph, "Less", "flag", y, y));
  Import("wrong type", graph, graph_def, options);

  TF_Output outputs[2];
  options = Options("counted");
  TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def, options, outputs, 2,
                                          Status());
  PrintCode("wrong count");
  TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def, options, NULL, 1,
                                          Status());
  PrintCode("no array");
  TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def, options, outputs, 1,
                                          Status());
  Check();
  PrintOperation(outputs[0].oper);
  TF_DeleteImportGraphDefOptions(options);
}

int main(void) {
  TF_Buffer* graph_def = MakeGraphDef();
  TF_Graph* graph = TF_NewGraph();
  Import("plain", graph, graph_def, Options(""));
  TF_Session* session = OpenSession(graph);
  const TF_Output x = First(TF_GraphOperationByName(graph, "x"));
  PrintRun("y", session, &x, 3, First(TF_GraphOperationByName(graph, "y")));

  ImportMapped(graph, graph_def);
  ImportRenamed(graph, graph_def);
  ImportBadly(graph, graph_def);
  const TF_Output mapped = First(TF_GraphOperationByName(graph, "mapped/y"));
  TF_DeleteGraph(graph);  // The session keeps it.
  PrintRun("mapped/y", session, &x, 3, mapped);
  PrintRun("unfed", session, NULL, 0, mapped);
  EndSession(session);
  TF_DeleteBuffer(graph_def);
  return 0;
}
