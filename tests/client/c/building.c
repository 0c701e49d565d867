// Building graphs and functions, and reading them back.
#include "tests/client/c/support.h"

static void PrintShape(TF_Graph* graph, TF_Output output) {
  int64_t dims[4];
  const int rank = TF_GraphGetTensorNumDims(graph, output, Status());
  printf("%s has rank %d", TF_OperationName(output.oper), rank);
  if (rank > 0) TF_GraphGetTensorShape(graph, output, dims, rank, Status());
  for (int axis = 0; axis < rank; ++axis) printf(" %d", (int)dims[axis]);
  printf("\n");
  Check();
}

static void Refuse(const char* label, TF_OperationDescription* description) {
  if (TF_FinishOperation(description, Status()) == NULL) PrintCode(label);
}

static void PrintConstant(TF_Graph* graph, TF_Output output) {
  TF_Tensor* value = NULL;
  if (TF_TryEvaluateConstant(graph, output, &value, Status())) {
    PrintTensor(TF_OperationName(output.oper), value);
  } else {
    printf("%s is not constant\n", TF_OperationName(output.oper));
  }
  Check();
}

static void Edges(TF_Graph* graph, TF_Session* session) {
  const TF_Output x = Placeholder(graph, "x");
  const TF_Output terms[] = {x, Constant(graph, "ten", 10), x};
  TF_OperationDescription* description =
      TF_NewOperation(graph, "AddN", "total");
  TF_AddInputList(description, terms, 3);
  TF_AddControlInput(description, terms[1].oper);
  TF_SetDevice(description, "/device:CPU:0");
  const TF_Output total = Finish(description);
  PrintOperation(total.oper);
  printf("list of %d, types %d and %d\n",
         TF_OperationInputListLength(total.oper, "inputs", Status()),
         (int)TF_OperationInputType((TF_Input){total.oper, 2}),
         (int)TF_OperationOutputType(total));
  TF_OperationOutputListLength(total.oper, "absent", Status());
  PrintCode("no such argument");
  TF_Input consumer;
  TF_OperationOutputConsumers(terms[1], &consumer, 1);
  printf("x has %d consumers; ten feeds %s:%d and gates %d\n",
         TF_OperationOutputNumConsumers(x), TF_OperationName(consumer.oper),
         consumer.index, TF_OperationNumControlOutputs(terms[1].oper));

  const TF_Output hundred = Binary(graph, "Mul", "hundred", terms[1], terms[1]);
  TF_UpdateEdge(graph, hundred, (TF_Input){total.oper, 2}, Status());
  Check();
  PrintOperation(total.oper);
  printf("x has %d consumers\n", TF_OperationOutputNumConsumers(x));
  PrintConstant(graph, hundred);
  PrintConstant(graph, total);
  PrintRun("total", session, &x, 1, total);

  const int count = CountOperations(graph);
  Refuse("name taken", DescribeBinary(graph, "AddV2", "x", x, x));
  Refuse("no such op", DescribeBinary(graph, "Absent", "bad", x, x));
  Refuse("too many inputs", DescribeBinary(graph, "Neg", "bad", x, x));
  Refuse("wrong types", DescribeBinary(graph, "LogicalAnd", "bad", x, x));
  Refuse("missing attribute", TF_NewOperation(graph, "Placeholder", "bad"));
  Refuse("wrong shapes",
         DescribeBinary(graph, "MatMul", "bad", hundred, hundred));
  printf("%d operations gained\n", CountOperations(graph) - count);
}

static void Shapes(TF_Graph* graph) {
  const int64_t open[] = {-1, 3};
  const int64_t rows[] = {2, -1};
  const int64_t weights[] = {3, 1};
  const int32_t values[] = {1, 2, 3};
  const TF_Output matrix = Placeholder(graph, "matrix");
  PrintShape(graph, matrix);
  TF_GraphSetTensorShape(graph, matrix, open, 2, Status());
  PrintShape(graph, matrix);
  TF_GraphSetTensorShape(graph, matrix, rows, 2, Status());
  PrintShape(graph, matrix);
  TF_GraphSetTensorShape(graph, matrix, weights, 2, Status());
  PrintCode("contradiction");
  PrintShape(graph, Binary(graph, "MatMul", "product", matrix,
                           ConstantTensor(graph, "weights",
                                          IntTensor(weights, 2, values))));
}

static TF_Operation* WithEveryAttribute(TF_Graph* graph) {
  const int64_t ints[] = {4, -1, 6};
  const float floats[] = {0.5F, 1.5F};
  const unsigned char bools[] = {1, 0};
  const TF_DataType types[] = {TF_FLOAT, TF_STRING};
  const void* strings[] = {"ab", "cde"};
  const size_t lengths[] = {2, 3};
  const int64_t* shapes[] = {ints, NULL, ints + 2};
  const int ranks[] = {2, -1, 1};
  TF_Tensor* tensors[] = {IntScalar(7), IntScalar(8)};
  TF_OperationDescription* description =
      TF_NewOperation(graph, "NoOp", "attributes");
  TF_SetAttrString(description, "_string", "a\0b", 3);
  TF_SetAttrStringList(description, "_strings", strings, lengths, 2);
  TF_SetAttrInt(description, "_int", -5);
  TF_SetAttrIntList(description, "_ints", ints, 3);
  TF_SetAttrFloat(description, "_float", 2.5F);
  TF_SetAttrFloatList(description, "_floats", floats, 2);
  TF_SetAttrBool(description, "_bool", 1);
  TF_SetAttrBoolList(description, "_bools", bools, 2);
  TF_SetAttrType(description, "_type", TF_HALF);
  TF_SetAttrTypeList(description, "_types", types, 2);
  TF_SetAttrShape(description, "_shape", ints, 3);
  TF_SetAttrShape(description, "_unknown", NULL, -1);
  TF_SetAttrShapeList(description, "_shapes", shapes, ranks, 3);
  TF_SetAttrTensorList(description, "_tensors", tensors, 2, Status());
  TF_SetAttrFuncName(description, "_function", "f", 1);
  TF_SetAttrPlaceholder(description, "_placeholder", "T");
  TF_SetAttrValueProto(description, "_proto", "\x18\x2a", 2,
                       Status());  // i: 42
  TF_SetAttrTensorShapeProto(description, "_shape_proto", "\x12\x02\x08\x09", 4,
                             Status());  // dim { size: 9 }
  TF_SetAttrValueProto(description, "_garbage", "\xff", 1, Status());
  PrintCode("garbage attribute");
  TF_DeleteTensor(tensors[0]);
  TF_DeleteTensor(tensors[1]);
  return Finish(description).oper;
}

static void Attributes(TF_Operation* oper) {
  const char* names[] = {"_string", "_strings",    "_int",      "_ints",
                         "_float",  "_floats",     "_bool",     "_bools",
                         "_type",   "_types",      "_shape",    "_unknown",
                         "_shapes", "_tensors",    "_function", "_placeholder",
                         "_proto",  "_shape_proto"};
  for (int i = 0; i < COUNT(names); ++i) {
    const TF_AttrMetadata metadata =
        TF_OperationGetAttrMetadata(oper, names[i], Status());
    TF_Buffer* proto = TF_NewBuffer();
    TF_OperationGetAttrValueProto(oper, names[i], proto, Status());
    Check();
    printf("%s: list %d of %d, kind %d, size %d, bytes ", names[i],
           metadata.is_list, (int)metadata.list_size, (int)metadata.type,
           (int)metadata.total_size);
    // A tensor has several encodings.
    for (size_t at = 0; at < proto->length && metadata.type != TF_ATTR_TENSOR;
         ++at)
      printf("%02x", ((const unsigned char*)proto->data)[at]);
    printf(".\n");
    TF_DeleteBuffer(proto);
  }
  int64_t ints[3] = {0};
  TF_OperationGetAttrIntList(oper, "_ints", ints, 2, Status());
  printf("ints %d %d %d\n", (int)ints[0], (int)ints[1], (int)ints[2]);
  float number = 0;
  unsigned char bools[2];
  TF_DataType types[2];
  TF_OperationGetAttrFloat(oper, "_float", &number, Status());
  TF_OperationGetAttrBoolList(oper, "_bools", bools, 2, Status());
  TF_OperationGetAttrTypeList(oper, "_types", types, 2, Status());
  printf("float %g, bools %d %d, types %d %d\n", number, bools[0], bools[1],
         (int)types[0], (int)types[1]);
  int64_t* dims[3];
  int ranks[3];
  TF_OperationGetAttrShapeList(oper, "_shapes", dims, ranks, 3, ints, 3,
                               Status());
  printf("ranks %d %d %d, dims %d %d\n", ranks[0], ranks[1], ranks[2],
         (int)dims[0][1], (int)dims[2][0]);
  TF_OperationGetAttrShapeList(oper, "_shapes", dims, ranks, 3, ints, 2,
                               Status());
  PrintCode("little storage");
  TF_Tensor* tensors[2];
  TF_OperationGetAttrTensorList(oper, "_tensors", tensors, 2, Status());
  for (int i = 0; i < 2; ++i) PrintTensor("tensor", tensors[i]);
  TF_OperationGetAttrInt(oper, "_float", ints, Status());
  PrintCode("another kind");
  TF_OperationGetAttrMetadata(oper, "_absent", Status());
  PrintCode("no such attribute");
}

static void Functions(TF_Graph* graph, TF_Session* session) {
  TF_Function* function = SquarePlus();
  TF_Buffer* definition = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, definition, Status());
  TF_DeleteFunction(function);
  function = TF_FunctionImportFunctionDef(definition->data, definition->length,
                                          Status());
  TF_DeleteBuffer(definition);
  for (int round = 0; round < 2; ++round)
    TF_GraphCopyFunction(graph, function, NULL, Status());
  Check();
  printf("%d function, %s\n", TF_GraphNumFunctions(graph),
         TF_FunctionName(function));
  const TF_Output x = Placeholder(graph, "argument");
  const TF_Output call =
      Binary(graph, "square_plus", "call", x, Constant(graph, "one", 1));
  printf("the result 'sum' is %d tensor\n",
         TF_OperationOutputListLength(call.oper, "sum", Status()));
  PrintRun("call", session, &x, 7, call);
  TF_DeleteFunction(function);

  const TF_Operation* body = call.oper;
  TF_GraphToFunction(graph, "open", 0, 1, &body, 1, &x, 1, &call, NULL, NULL,
                     NULL, Status());
  PrintCode("input outside the function");
}

static void CountRelease(void* data, size_t length, void* releases) {
  (void)data;
  (void)length;
  ++*(int*)releases;
}

static void Tensors(TF_Graph* graph, TF_Session* session) {
  const int64_t pair[] = {2};
  float memory[] = {1, 2};
  int releases = 0;
  PrintTensor("borrowed", TF_NewTensor(TF_FLOAT, pair, 1, memory, sizeof memory,
                                       CountRelease, &releases));
  printf("short: %d, ", TF_NewTensor(TF_FLOAT, pair, 1, memory, 4, CountRelease,
                                     &releases) == NULL);
  printf("%d releases\n", releases);

  const char* long_text = "a string too long to lie in its own slot";
  TF_Tensor* strings =
      TF_AllocateTensor(TF_STRING, pair, 1, 2 * sizeof(TF_TString));
  TF_TString* slots = TF_TensorData(strings);
  TF_StringInit(&slots[0]);
  TF_StringCopy(&slots[0], "sh", 2);
  TF_TString_AppendN(&slots[0], "ort", 3);
  TF_TString_Init(&slots[1]);
  TF_TString_AssignView(&slots[1], long_text, strlen(long_text));
  const TF_Output text = ConstantTensor(graph, "text", strings);
  PrintRun("doubled", session, NULL, 0,
           Binary(graph, "Add", "doubled", text, text));
}

int main(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session = OpenSession(graph);
  Edges(graph, session);
  Shapes(graph);
  Functions(graph, session);
  Tensors(graph, session);
  EndSession(session);
  Attributes(WithEveryAttribute(graph));
  TF_DeleteGraph(graph);
  return 0;
}
