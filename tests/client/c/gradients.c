// TF_AddGradients: names, seeds, errors and sessions.
#include "tests/client/c/support.h"

static TF_Output Floats(TF_Graph* graph, const char* name, float a, float b) {
  const int64_t size = 2;
  const float values[] = {a, b};
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, &size, 1, sizeof(values));
  memcpy(TF_TensorData(tensor), values, sizeof(values));
  return ConstantTensor(graph, name, tensor);
}

static TF_Output Unary(TF_Graph* graph, const char* op, TF_Output x) {
  TF_OperationDescription* description = TF_NewOperation(graph, op, op);
  TF_AddInput(description, x);
  return Finish(description);
}

// Prints the gradient's scope and value, or what is there in their place.
static void PrintGradient(const char* label, TF_Session* session,
                          TF_Output gradient) {
  if (TF_GetCode(Status()) != TF_OK) {
    PrintCode(label);
  } else if (gradient.oper == NULL) {
    printf("%s: none, index %d\n", label, gradient.index);
  } else {
    const char* name = TF_OperationName(gradient.oper);
    printf("in %.*s, ", (int)strcspn(name, "/"), name);
    PrintRun(label, session, NULL, 0, gradient);
  }
}

static void Differentiate(const char* label, TF_Graph* graph,
                          TF_Session* session, const char* prefix, TF_Output y,
                          TF_Output x) {
  TF_Output gradient = {NULL, 0};
  const int count = CountOperations(graph);
  TF_AddGradientsWithPrefix(graph, prefix, &y, 1, &x, 1, NULL, Status(),
                            &gradient);
  if (TF_GetCode(Status()) != TF_OK)
    printf("%d new operations, ", CountOperations(graph) - count);
  PrintGradient(label, session, gradient);
}

static void NamesAndSeeds(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output xs[] = {Floats(graph, "a", 2, 3), Floats(graph, "b", 5, 7)};
  const TF_Output product = Binary(graph, "Mul", "scope/product", xs[0], xs[1]);
  // TensorFlow loses a term if one y is computed from another, so none is here.
  TF_Output ys[] = {Unary(graph, "Identity", product),
                    Binary(graph, "Mul", "more", product, xs[0])};
  TF_Output seeds[] = {Floats(graph, "c", 1, 10), Floats(graph, "d", 100, 0)};
  TF_Output gradients[2];
  TF_Session* session = OpenSession(graph);
  PrintRun("before", session, NULL, 0, ys[1]);

  TF_AddGradients(graph, ys, 2, xs, 2, NULL, Status(), gradients);
  PrintGradient("by a", session, gradients[0]);
  PrintGradient("by b", session, gradients[1]);
  TF_AddGradients(graph, ys, 2, xs, 2, seeds, Status(), gradients);
  PrintGradient("seeded, by a", session, gradients[0]);
  PrintGradient("seeded, by b", session, gradients[1]);
  Differentiate("second order", graph, session, NULL, gradients[0], xs[0]);
  xs[1] = product;
  TF_AddGradients(graph, &ys[1], 1, xs, 2, NULL, Status(), gradients);
  PrintGradient("through another x", session, gradients[0]);
  PrintGradient("by that x", session, gradients[1]);

  Differentiate("a prefix", graph, session, "slope", product, xs[0]);
  Differentiate("the same", graph, session, "slope", product, xs[0]);
  Differentiate("a longer one", graph, session, "slope_1", product, xs[0]);
  Differentiate("a shorter one", graph, session, "slop", product, xs[0]);
  Differentiate("a nested one", graph, session, "scope/in", product, xs[0]);
  Differentiate("a node's name", graph, session, "more", product, xs[0]);
  Differentiate("a node's scope", graph, session, "scope", product, xs[0]);
  Differentiate("the default", graph, session, "gradients", product, xs[0]);
  Differentiate("by itself", graph, session, "own", product, product);
  EndSession(session);
  TF_DeleteGraph(graph);
}

static void WhereNothingFlows(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = Floats(graph, "x", 2, 3);
  TF_Output apart = Floats(graph, "apart", 0, 0);
  TF_Output largest =
      Binary(graph, "ArgMax", "largest", x, Constant(graph, "axis", 0));
  TF_Output gradient;
  TF_Session* session = OpenSession(graph);
  Differentiate("stopped", graph, session, "a", Unary(graph, "StopGradient", x),
                x);
  Differentiate("a shape", graph, session, "b", Unary(graph, "Shape", x), x);
  Differentiate("a floor", graph, session, "c", Unary(graph, "Floor", x), x);
  Differentiate("a comparison", graph, session, "d",
                Binary(graph, "Less", "less", x, apart), x);
  TF_AddGradients(graph, &x, 1, &apart, 1, NULL, Status(), &gradient);
  PrintCode("unreachable");
  TF_AddGradients(graph, &largest, 1, &x, 1, NULL, Status(), &gradient);
  PrintCode("no rule");
  apart = Unary(graph, "Square", x);
  TF_AddGradients(graph, &apart, 1, &x, 1, &largest, Status(), &gradient);
  PrintCode("a seed of another type");
  TF_AddGradients(graph, NULL, 0, NULL, 0, NULL, Status(), NULL);
  PrintCode("nothing");
  EndSession(session);
  TF_DeleteGraph(graph);
}

int main(void) {
  NamesAndSeeds();
  WhereNothingFlows();
  return 0;
}
