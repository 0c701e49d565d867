#include "tests/client/c/support.h"

#include <stdlib.h>

TF_Status* Status(void) {
  static TF_Status* status;
  if (status == NULL) status = TF_NewStatus();
  return status;
}

void Check(void) {
  if (TF_GetCode(Status()) == TF_OK) return;
  fprintf(stderr, "unexpected error: %s\n", TF_Message(Status()));
  exit(1);
}

void PrintCode(const char* label) {
  printf("%s: code %d\n", label, (int)TF_GetCode(Status()));
  TF_SetStatus(Status(), TF_OK, "");
}

TF_Output First(TF_Operation* oper) { return (TF_Output){oper, 0}; }

TF_Tensor* IntTensor(const int64_t* dims, int rank, const int32_t* values) {
  size_t bytes = sizeof(int32_t);
  for (int axis = 0; axis < rank; ++axis) bytes *= dims[axis];
  TF_Tensor* tensor = TF_AllocateTensor(TF_INT32, dims, rank, bytes);
  memcpy(TF_TensorData(tensor), values, bytes);
  return tensor;
}

TF_Tensor* IntScalar(int32_t value) { return IntTensor(NULL, 0, &value); }

void PrintTensor(const char* label, TF_Tensor* tensor) {
  const void* data = TF_TensorData(tensor);
  printf("%s: type %d [", label, (int)TF_TensorType(tensor));
  for (int axis = 0; axis < TF_NumDims(tensor); ++axis)
    printf(axis > 0 ? ",%d" : "%d", (int)TF_Dim(tensor, axis));
  printf("]");
  for (int i = 0; i < TF_TensorElementCount(tensor); ++i) {
    if (TF_TensorType(tensor) == TF_STRING) {
      const TF_TString* text = (const TF_TString*)data + i;
      printf(" '%.*s'", (int)TF_TString_GetSize(text),
             TF_TString_GetDataPointer(text));
    } else if (TF_TensorType(tensor) == TF_FLOAT) {
      printf(" %g", ((const float*)data)[i]);
    } else {
      printf(" %d", ((const int32_t*)data)[i]);
    }
  }
  printf("\n");
  TF_DeleteTensor(tensor);
}

void PrintOperation(TF_Operation* oper) {
  TF_Operation* control_input = NULL;
  printf("%s = %s(", TF_OperationName(oper), TF_OperationOpType(oper));
  for (int i = 0; i < TF_OperationNumInputs(oper); ++i) {
    const TF_Output input = TF_OperationInput((TF_Input){oper, i});
    printf("%s%s:%d", i > 0 ? ", " : "", TF_OperationName(input.oper),
           input.index);
  }
  printf(") after %d", TF_OperationNumControlInputs(oper));
  if (TF_OperationGetControlInputs(oper, &control_input, 1) == 1)
    printf(" (%s)", TF_OperationName(control_input));
  printf(" on '%s'\n", TF_OperationDevice(oper));
}

int CountOperations(TF_Graph* graph) {
  int count = 0;
  for (size_t position = 0; TF_GraphNextOperation(graph, &position) != NULL;)
    ++count;
  return count;
}

TF_Output Finish(TF_OperationDescription* description) {
  TF_Operation* oper = TF_FinishOperation(description, Status());
  Check();
  return First(oper);
}

TF_Output Placeholder(TF_Graph* graph, const char* name) {
  TF_OperationDescription* description =
      TF_NewOperation(graph, "Placeholder", name);
  TF_SetAttrType(description, "dtype", TF_INT32);
  return Finish(description);
}

TF_Output ConstantTensor(TF_Graph* graph, const char* name, TF_Tensor* value) {
  TF_OperationDescription* description = TF_NewOperation(graph, "Const", name);
  TF_SetAttrType(description, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(description, "value", value, Status());
  Check();
  TF_DeleteTensor(value);
  return Finish(description);
}

TF_Output Constant(TF_Graph* graph, const char* name, int32_t value) {
  return ConstantTensor(graph, name, IntScalar(value));
}

TF_OperationDescription* DescribeBinary(TF_Graph* graph, const char* op,
                                        const char* name, TF_Output x,
                                        TF_Output y) {
  TF_OperationDescription* description = TF_NewOperation(graph, op, name);
  TF_AddInput(description, x);
  TF_AddInput(description, y);
  return description;
}

TF_Output Binary(TF_Graph* graph, const char* op, const char* name, TF_Output x,
                 TF_Output y) {
  return Finish(DescribeBinary(graph, op, name, x, y));
}

TF_Function* SquarePlus(void) {
  TF_Graph* body = TF_NewGraph();
  const TF_Output inputs[] = {Placeholder(body, "X"), Placeholder(body, "y")};
  const TF_Output sum =
      Binary(body, "AddV2", "sum",
             Binary(body, "Mul", "square", inputs[0], inputs[0]), inputs[1]);
  TF_Function* function =
      TF_GraphToFunction(body, "square_plus", 0, -1, NULL, 2, inputs, 1, &sum,
                         NULL, NULL, NULL, Status());
  Check();
  TF_DeleteGraph(body);
  return function;
}

TF_Buffer* GraphDefOf(TF_Graph* graph) {
  TF_Buffer* graph_def = TF_NewBuffer();
  TF_GraphToGraphDef(graph, graph_def, Status());
  Check();
  return graph_def;
}

TF_Session* OpenSession(TF_Graph* graph) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, Status());
  Check();
  TF_DeleteSessionOptions(options);
  return session;
}

void EndSession(TF_Session* session) {
  TF_CloseSession(session, Status());
  Check();
  TF_DeleteSession(session, Status());
  Check();
}

void PrintRun(const char* label, TF_Session* session, const TF_Output* feed,
              int32_t value, TF_Output fetch) {
  TF_Tensor* input = IntScalar(value);
  TF_Tensor* result = NULL;
  TF_SessionRun(session, NULL, feed, &input, feed != NULL, &fetch, &result, 1,
                NULL, 0, NULL, Status());
  TF_DeleteTensor(input);
  if (result != NULL) {
    PrintTensor(label, result);
  } else {
    PrintCode(label);
  }
}
