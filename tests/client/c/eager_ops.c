// Ops, variables and functions run one at a time.
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tests/client/c/support.h"

// Deletes `tensor`.
static TFE_TensorHandle* Handle(TF_Tensor* tensor) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, Status());
  Check();
  TF_DeleteTensor(tensor);
  return handle;
}

// Either input may be null.
static TFE_Op* Op(TFE_Context* context, const char* name, TFE_TensorHandle* x,
                  TFE_TensorHandle* y) {
  TFE_Op* op = TFE_NewOp(context, name, Status());
  Check();
  if (x != NULL) TFE_OpAddInput(op, x, Status());
  if (y != NULL) TFE_OpAddInput(op, y, Status());
  return op;
}

// Prints the results or the error's code, and deletes the op.
static void Print(const char* label, TFE_Op* op) {
  TFE_TensorHandle* results[3];
  int count = COUNT(results);
  if (TF_GetCode(Status()) == TF_OK) TFE_Execute(op, results, &count, Status());
  TFE_DeleteOp(op);
  if (TF_GetCode(Status()) != TF_OK || count == 0) {
    PrintCode(label);
    return;
  }
  for (int i = 0; i < count; ++i) {
    TF_Tensor* tensor = TFE_TensorHandleResolve(results[i], Status());
    TFE_DeleteTensorHandle(results[i]);
    PrintTensor(label, tensor);
  }
}

// Returns the one result, and deletes the op.
static TFE_TensorHandle* Execute(TFE_Op* op) {
  TFE_TensorHandle* result = NULL;
  int count = 1;
  TFE_Execute(op, &result, &count, Status());
  Check();
  TFE_DeleteOp(op);
  return result;
}

static void Lists(TFE_Context* context, TFE_TensorHandle* pair,
                  TFE_TensorHandle* zero) {
  TFE_TensorHandle* parts[] = {pair, pair, pair};
  TFE_Op* op = Op(context, "ConcatV2", NULL, NULL);
  TFE_OpAddInputList(op, parts, 3, Status());
  TFE_OpAddInput(op, zero, Status());
  printf("%d of %d inputs are values\n",
         TFE_OpGetInputLength(op, "values", Status()),
         TFE_OpGetFlatInputCount(op, Status()));
  Print("ConcatV2", op);

  op = Op(context, "Split", zero, pair);
  TFE_OpSetAttrInt(op, "num_split", 2);
  printf("%d outputs\n", TFE_OpGetOutputLength(op, "output", Status()));
  Print("Split", op);

  parts[1] = zero;
  op = Op(context, "StringFormat", NULL, NULL);
  TFE_OpAddInputList(op, parts, 2, Status());
  TFE_OpSetAttrString(op, "template", "the pair is %s, and the scalar %s", 33);
  Print("StringFormat", op);
}

static void Variables(TFE_Context* context, TFE_TensorHandle* pair) {
  const int64_t dims[] = {2};
  TFE_Op* op = Op(context, "VarHandleOp", NULL, NULL);
  TFE_OpSetAttrType(op, "dtype", TF_INT32);
  TFE_OpSetAttrShape(op, "shape", dims, 1, Status());
  TFE_OpSetAttrString(op, "shared_name", "v", 1);
  TFE_TensorHandle* variable = Execute(op);
  printf("a handle has type %d\n", (int)TFE_TensorHandleDataType(variable));
  const char* updates[] = {"AssignVariableOp", "AssignAddVariableOp"};
  for (int i = 0; i < COUNT(updates); ++i) {
    Print(updates[i], Op(context, updates[i], variable, pair));
    op = Op(context, "ReadVariableOp", variable, NULL);
    TFE_OpSetAttrType(op, "dtype", TF_INT32);
    Print("ReadVariableOp", op);
  }
  Print("the assigned tensor", Op(context, "Identity", pair, NULL));
  TFE_DeleteTensorHandle(variable);
}

static void Functions(TFE_Context* context, TFE_TensorHandle* pair,
                      TFE_TensorHandle* zero) {
  TF_Function* function = SquarePlus();
  TFE_ContextAddFunction(context, function, Status());
  Check();
  TF_DeleteFunction(function);
  Print("square_plus", Op(context, "square_plus", pair, pair));

  const TF_DataType type = TF_INT32;
  TFE_TensorHandle* arguments[] = {pair, zero};
  TFE_Op* op = Op(context, "If", zero, NULL);
  TFE_OpAddInputList(op, arguments, 2, Status());
  TFE_OpSetAttrTypeList(op, "Tout", &type, 1);
  TFE_OpSetAttrFunctionName(op, "then_branch", "square_plus", 11);
  TFE_OpSetAttrFunctionName(op, "else_branch", "square_plus", 11);
  Print("If", op);

  printf("has the function: %d\n",
         TFE_ContextHasFunction(context, "square_plus"));
  function = TFE_ContextGetFunction(context, "square_plus", Status());
  printf("gives back %s\n", TF_FunctionName(function));
  TF_DeleteFunction(function);
  TFE_ContextRemoveFunction(context, "square_plus", Status());
  printf("has the function: %d\n",
         TFE_ContextHasFunction(context, "square_plus"));
}

static void Mistakes(TFE_Context* context, TFE_TensorHandle* pair,
                     TFE_TensorHandle* floats) {
  TFE_NewOp(context, "Absent", Status());
  PrintCode("no such op");
  Print("mixed types", Op(context, "AddV2", pair, floats));
  Print("too few inputs", Op(context, "AddV2", pair, NULL));
  Print("wrong shapes", Op(context, "MatMul", floats, floats));
  int room = 0;
  TFE_TensorHandle* result = NULL;
  TFE_Op* op = Op(context, "Neg", pair, NULL);
  TFE_Execute(op, &result, &room, Status());
  PrintCode("no room");
  TFE_DeleteOp(op);
  TFE_TensorHandleNumDims(NULL, Status());
  PrintCode("null handle");
}

// An attribute keeps its first value, whatever gave it that.
static void FirstValues(TFE_Context* context, TFE_TensorHandle* pair,
                        TFE_TensorHandle* zero) {
  TFE_Op* op = Op(context, "Sum", pair, zero);
  TFE_OpSetAttrBool(op, "keep_dims", 1);
  TFE_OpSetAttrBool(op, "keep_dims", 0);
  TFE_OpSetAttrType(op, "T", TF_FLOAT);
  TFE_OpSetAttrType(op, "undeclared", TF_FLOAT);
  Print("set twice", op);

  op = Op(context, "Neg", NULL, NULL);
  TFE_OpSetAttrType(op, "T", TF_FLOAT);
  TFE_OpAddInput(op, pair, Status());
  Print("set before the input", op);

  TFE_TensorHandle* parts[] = {pair, pair};
  op = Op(context, "AddN", NULL, NULL);
  TFE_OpAddInputList(op, parts, 2, Status());
  TFE_OpSetAttrInt(op, "N", 3);
  Print("set after a list", op);

  op = Op(context, "AddN", pair, pair);
  TFE_OpSetAttrInt(op, "N", 2);
  TFE_OpSetAttrType(op, "T", TF_INT32);
  Print("a list in pieces", op);

  const char float_type[] = {6 << 3, TF_FLOAT};
  op = Op(context, "Cast", pair, NULL);
  TFE_OpSetAttrValueProto(op, "DstT", "\xff", 1, Status());
  PrintCode("not an AttrValue");
  TFE_OpSetAttrValueProto(op, "DstT", float_type, 2, Status());
  TFE_OpSetAttrType(op, "DstT", TF_INT32);
  TFE_Op* copy = Op(context, "Neg", zero, NULL);
  TFE_OpReset(copy, "Cast", NULL, Status());
  TFE_OpAddInput(copy, zero, Status());
  TFE_OpAddAttrs(copy, TFE_OpGetAttrs(op));
  Print("from an AttrValue", op);
  Print("from another op", copy);
}

static void ImaginaryIsNotZero(TFE_Context* context) {
  const float parts[] = {0, 0, 0, 3, 2, 0};
  const int64_t size = 3;
  TF_Tensor* tensor = TF_AllocateTensor(TF_COMPLEX64, &size, 1, sizeof parts);
  memcpy(TF_TensorData(tensor), parts, sizeof parts);
  TFE_TensorHandle* numbers = Handle(tensor);
  TFE_TensorHandle* places = Execute(Op(context, "Where", numbers, NULL));
  TFE_Op* op = Op(context, "Cast", places, NULL);
  TFE_OpSetAttrType(op, "DstT", TF_INT32);
  Print("not zero", op);
  TFE_DeleteTensorHandle(places);
  TFE_DeleteTensorHandle(numbers);
}

static void TwoCpus(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TF_Buffer* config = TF_CreateConfig(0, 0, 2);
  TFE_ContextOptionsSetConfig(options, config->data, config->length, Status());
  TFE_Context* context = TFE_NewContext(options, Status());
  TF_DeleteBuffer(config);
  TFE_DeleteContextOptions(options);
  TF_DeviceList* list = TFE_ContextListDevices(context, Status());
  printf("%d devices\n", TF_DeviceListCount(list));
  TF_DeleteDeviceList(list);

  int32_t five = 5;
  TFE_TensorHandle* x =
      TFE_NewTensorHandleFromScalar(TF_INT32, &five, sizeof five, Status());
  TFE_TensorHandle* copy =
      TFE_TensorHandleCopyToDevice(x, context, "CPU:1", Status());
  printf("copied to %s\n", TFE_TensorHandleDeviceName(copy, Status()));
  TFE_TensorHandleCopyToDevice(x, context, "CPU:2", Status());
  PrintCode("no third CPU");
  TFE_Op* op = Op(context, "Neg", x, NULL);
  TFE_OpSetDevice(op, "no device", Status());
  PrintCode("not a device");
  TFE_OpSetDevice(op, "/cpu:1", Status());
  printf("asks for %s\n", TFE_OpGetDevice(op, Status()));
  TFE_TensorHandle* y = Execute(op);
  printf("%d, in %d bytes on %s %d\n",
         *(int32_t*)TFE_TensorHandleDevicePointer(y, Status()),
         (int)TFE_TensorHandleDeviceMemorySize(y, Status()),
         TFE_TensorHandleDeviceType(y, Status()),
         TFE_TensorHandleDeviceID(y, Status()));
  for (int soft = 0; soft < 2; ++soft) {
    TFE_ContextSetSoftDevicePlacement(context, soft, Status());
    op = Op(context, "Neg", x, NULL);
    TFE_OpSetDevice(op, "/gpu:0", Status());
    Print("on a GPU", op);
  }
  TFE_DeleteTensorHandle(y);
  TFE_DeleteTensorHandle(copy);
  TFE_DeleteTensorHandle(x);
  TFE_DeleteContext(context);
}

int main(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, Status());
  Check();
  TFE_DeleteContextOptions(options);
  const int64_t dims[] = {2};
  const int32_t values[] = {2, 3};
  TFE_TensorHandle* pair = Handle(IntTensor(dims, 1, values));
  TFE_TensorHandle* zero = Handle(IntScalar(0));
  printf("rank %d, %d elements, on %s\n",
         TFE_TensorHandleNumDims(pair, Status()),
         (int)TFE_TensorHandleNumElements(pair, Status()),
         TFE_TensorHandleDeviceName(pair, Status()));

  TFE_Op* cast = Op(context, "Cast", pair, NULL);
  unsigned char is_list = 1;
  const TF_AttrType kind = TFE_OpGetAttrType(cast, "DstT", &is_list, Status());
  printf("DstT: kind %d, list %d\n", (int)kind, is_list);
  TFE_OpSetAttrType(cast, "DstT", TF_FLOAT);
  TFE_TensorHandle* floats = Execute(cast);
  Print("int Mul", Op(context, "Mul", pair, pair));
  Print("float Mul", Op(context, "Mul", floats, floats));
  Print("Fill", Op(context, "Fill", pair, zero));
  Print("Shape", Op(context, "Shape", floats, NULL));
  for (int keep = 0; keep < 2; ++keep) {
    TFE_Op* sum = Op(context, "Sum", floats, zero);
    TFE_OpSetAttrBool(sum, "keep_dims", keep);
    Print("Sum", sum);
  }
  Lists(context, pair, zero);
  Variables(context, pair);
  Functions(context, pair, zero);
  Mistakes(context, pair, floats);
  FirstValues(context, pair, zero);
  ImaginaryIsNotZero(context);
  TwoCpus();
  TFE_DeleteTensorHandle(floats);
  TFE_DeleteTensorHandle(zero);
  TFE_DeleteTensorHandle(pair);
  TFE_DeleteContext(context);
  return 0;
}
