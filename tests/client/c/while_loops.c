// Loops made with TF_NewWhile: plain, nested, imported twice and malformed.
#include "tests/client/c/support.h"

typedef TF_Output (*Step)(TF_Graph* body, TF_Output counter, TF_Output total);

// total = 1; for (counter = limit; 0 < counter; --counter) total =
// step(counter, total);
static TF_Output CountDown(TF_Graph* graph, const char* name, TF_Output limit,
                           Step step) {
  char start[32];
  snprintf(start, sizeof start, "%s_start", name);
  TF_Output variables[] = {limit, Constant(graph, start, 1)};
  TF_WhileParams loop = TF_NewWhile(graph, variables, 2, Status());
  Check();
  loop.name = name;
  loop.cond_output =
      Binary(loop.cond_graph, "Less", "go_on",
             Constant(loop.cond_graph, "zero", 0), loop.cond_inputs[0]);
  loop.body_outputs[0] =
      Binary(loop.body_graph, "Sub", "next", loop.body_inputs[0],
             Constant(loop.body_graph, "one", 1));
  loop.body_outputs[1] =
      step(loop.body_graph, loop.body_inputs[0], loop.body_inputs[1]);
  TF_FinishWhile(&loop, Status(), variables);
  Check();
  return variables[1];
}

static TF_Output Multiply(TF_Graph* body, TF_Output counter, TF_Output total) {
  return Binary(body, "Mul", "product", counter, total);
}

static TF_Output AddFactorial(TF_Graph* body, TF_Output counter,
                              TF_Output total) {
  return Binary(body, "AddV2", "sum",
                CountDown(body, "inner", counter, Multiply), total);
}

// Runs two copies of the factorial, on 3 and on 4.
static void ImportTwice(const TF_Buffer* graph_def, const char* result) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output limits[] = {Constant(graph, "three", 3),
                              Constant(graph, "four", 4)};
  const char* prefixes[] = {"first", "second"};
  TF_Output factorials[2];
  for (int i = 0; i < 2; ++i) {
    TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
    TF_ImportGraphDefOptionsSetPrefix(options, prefixes[i]);
    TF_ImportGraphDefOptionsAddInputMapping(options, "n", 0, limits[i]);
    TF_ImportGraphDefOptionsAddReturnOutput(options, result, 0);
    TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def, options,
                                            &factorials[i], 1, Status());
    Check();
    TF_DeleteImportGraphDefOptions(options);
  }
  TF_Session* session = OpenSession(graph);
  for (int i = 0; i < 2; ++i)
    PrintRun(prefixes[i], session, NULL, 0, factorials[i]);
  EndSession(session);
  TF_DeleteGraph(graph);
}

static void Malformed(TF_Graph* graph, TF_Output n) {
  const char* mistakes[] = {"no name", "no condition", "no body output",
                            "int condition"};
  for (int mistake = 0; mistake < COUNT(mistakes); ++mistake) {
    TF_Output result;
    TF_WhileParams loop = TF_NewWhile(graph, &n, 1, Status());
    if (mistake != 0) loop.name = "bad";
    if (mistake != 1)
      loop.cond_output =
          Binary(loop.cond_graph, mistake == 3 ? "Sub" : "Less", "test",
                 loop.cond_inputs[0], loop.cond_inputs[0]);
    if (mistake != 2) loop.body_outputs[0] = loop.body_inputs[0];
    TF_FinishWhile(&loop, Status(), &result);
    PrintCode(mistakes[mistake]);
  }
  TF_NewWhile(graph, NULL, 0, Status());
  PrintCode("no variables");
  const TF_WhileParams aborted = TF_NewWhile(graph, &n, 1, Status());
  TF_AbortWhile(&aborted);
}

int main(void) {
  TF_Graph* graph = TF_NewGraph();
  const TF_Output n = Placeholder(graph, "n");
  const TF_Output factorial = CountDown(graph, "factorial", n, Multiply);
  printf("%s is an %s\n", TF_OperationName(factorial.oper),
         TF_OperationOpType(factorial.oper));
  TF_Buffer* graph_def = GraphDefOf(graph);
  ImportTwice(graph_def, TF_OperationName(factorial.oper));
  TF_DeleteBuffer(graph_def);

  TF_Session* session = OpenSession(graph);
  PrintRun("5!", session, &n, 5, factorial);
  PrintRun("0!", session, &n, 0, factorial);
  PrintRun("1 + 1! + ... + 4!", session, &n, 4,
           CountDown(graph, "outer", n, AddFactorial));
  EndSession(session);
  Malformed(graph, n);
  TF_DeleteGraph(graph);
  return 0;
}
