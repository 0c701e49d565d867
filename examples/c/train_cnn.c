// Builds a small convolutional network, adds its gradients, and trains it to
// tell horizontal lines from vertical ones in noisy pictures. It uses only
// TensorFlow's C API. Usage: train_cnn [CLUSTER]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

enum { kBatch = 32, kSide = 8, kFilters = 4, kClasses = 2, kSteps = 60 };
enum { kFeatures = kSide / 2 * (kSide / 2) * kFilters, kWeights = 4 };

typedef struct {
  TF_Graph* graph;
  TF_Status* status;
  int num_operations;
  uint32_t random;
  int num_weights;
  TF_Output weights[kWeights];
  const TF_Operation* initializers[kWeights];
} Model;

static void Check(const Model* model) {
  if (TF_GetCode(model->status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(model->status));
  exit(1);
}

// From 0 to 1, and the same on every machine.
static float Random(Model* model) {
  model->random = model->random * 1664525U + 1013904223U;
  return (float)(model->random >> 8) / (1 << 24);
}

// Both of the types that are used here take four bytes.
static TF_Tensor* NewTensor(TF_DataType type, const int64_t* dims, int rank) {
  size_t bytes = 4;
  for (int axis = 0; axis < rank; ++axis) bytes *= dims[axis];
  return TF_AllocateTensor(type, dims, rank, bytes);
}

static TF_OperationDescription* Describe(Model* model, const char* op,
                                         const TF_Output* inputs, int count) {
  char name[64];
  snprintf(name, sizeof(name), "%s_%d", op, model->num_operations++);
  TF_OperationDescription* description =
      TF_NewOperation(model->graph, op, name);
  for (int i = 0; i < count; ++i) TF_AddInput(description, inputs[i]);
  return description;
}

static TF_Output Finish(Model* model, TF_OperationDescription* description) {
  TF_Operation* operation = TF_FinishOperation(description, model->status);
  Check(model);
  return (TF_Output){operation, 0};
}

static TF_Output Binary(Model* model, const char* op, TF_Output x,
                        TF_Output y) {
  return Finish(model, Describe(model, op, (TF_Output[]){x, y}, 2));
}

static TF_Output Placeholder(Model* model, TF_DataType type) {
  TF_OperationDescription* description =
      Describe(model, "Placeholder", NULL, 0);
  TF_SetAttrType(description, "dtype", type);
  return Finish(model, description);
}

// Deletes `value`.
static TF_Output Constant(Model* model, TF_Tensor* value) {
  TF_OperationDescription* description = Describe(model, "Const", NULL, 0);
  TF_SetAttrType(description, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(description, "value", value, model->status);
  TF_DeleteTensor(value);
  return Finish(model, description);
}

static TF_Output Ints(Model* model, const int32_t* values, int64_t count) {
  TF_Tensor* tensor = NewTensor(TF_INT32, &count, 1);
  memcpy(TF_TensorData(tensor), values, TF_TensorByteSize(tensor));
  return Constant(model, tensor);
}

// Adds a variable with small random values, and gives its value.
static TF_Output Weight(Model* model, const int64_t* dims, int rank) {
  TF_Tensor* first = NewTensor(TF_FLOAT, dims, rank);
  for (int i = 0; i < TF_TensorElementCount(first); ++i)
    ((float*)TF_TensorData(first))[i] = (Random(model) - 0.5F) / 2;
  const char name[] = {'w', (char)('0' + model->num_weights)};
  TF_OperationDescription* description =
      Describe(model, "VarHandleOp", NULL, 0);
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", dims, rank);
  TF_SetAttrString(description, "shared_name", name, sizeof(name));
  const TF_Output handle = Finish(model, description);
  model->weights[model->num_weights] = handle;
  model->initializers[model->num_weights++] =
      Binary(model, "AssignVariableOp", handle, Constant(model, first)).oper;
  description = Describe(model, "ReadVariableOp", &handle, 1);
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  return Finish(model, description);
}

// A convolution, max pooling and a dense layer. Gives the mean loss.
static TF_Output Network(Model* model, TF_Output pictures, TF_Output labels) {
  const int64_t ones[] = {1, 1, 1, 1};
  const int64_t window[] = {1, 2, 2, 1};
  const TF_Output filter = Weight(model, (int64_t[]){3, 3, 1, kFilters}, 4);
  TF_OperationDescription* description =
      Describe(model, "Conv2D", (TF_Output[]){pictures, filter}, 2);
  TF_SetAttrIntList(description, "strides", ones, 4);
  TF_SetAttrString(description, "padding", "SAME", 4);
  TF_Output x = Finish(model, description);
  x = Binary(model, "BiasAdd", x, Weight(model, (int64_t[]){kFilters}, 1));
  x = Finish(model, Describe(model, "Relu", &x, 1));

  description = Describe(model, "MaxPool", &x, 1);
  TF_SetAttrIntList(description, "ksize", window, 4);
  TF_SetAttrIntList(description, "strides", window, 4);
  TF_SetAttrString(description, "padding", "VALID", 5);
  x = Finish(model, description);

  x = Binary(model, "Reshape", x, Ints(model, (int32_t[]){-1, kFeatures}, 2));
  x = Binary(model, "MatMul", x,
             Weight(model, (int64_t[]){kFeatures, kClasses}, 2));
  x = Binary(model, "BiasAdd", x, Weight(model, (int64_t[]){kClasses}, 1));
  x = Binary(model, "SoftmaxCrossEntropyWithLogits", x, labels);
  return Binary(model, "Mean", x, Ints(model, (int32_t[]){0}, 1));
}

// Adds a step of gradient descent for each weight.
static void AddUpdates(Model* model, TF_Output loss,
                       const TF_Operation** updates) {
  TF_Output gradients[kWeights];
  TF_AddGradients(model->graph, &loss, 1, model->weights, kWeights, NULL,
                  model->status, gradients);
  Check(model);
  TF_Tensor* value = NewTensor(TF_FLOAT, NULL, 0);
  *(float*)TF_TensorData(value) = 0.2F;
  const TF_Output rate = Constant(model, value);
  for (int i = 0; i < kWeights; ++i) {
    const TF_Output inputs[] = {model->weights[i], rate, gradients[i]};
    updates[i] = Finish(model, Describe(model, "ResourceApplyGradientDescent",
                                        inputs, 3))
                     .oper;
  }
}

static void DrawBatch(Model* model, float* pictures, float* labels) {
  for (int row = 0; row < kBatch; ++row) {
    const int is_vertical = row % 2;
    const int place = (int)(Random(model) * kSide);
    for (int i = 0; i < kSide * kSide; ++i) {
      const int is_line = (is_vertical ? i % kSide : i / kSide) == place;
      *pictures++ = (float)is_line + (Random(model) - 0.5F) / 2;
    }
    *labels++ = (float)!is_vertical;
    *labels++ = (float)is_vertical;
  }
}

int main(int argc, char** argv) {
  Model model = {.graph = TF_NewGraph(), .status = TF_NewStatus()};
  TF_Output inputs[2];
  for (int i = 0; i < 2; ++i) inputs[i] = Placeholder(&model, TF_FLOAT);
  const TF_Output loss = Network(&model, inputs[0], inputs[1]);
  const TF_Operation* updates[kWeights];
  AddUpdates(&model, loss, updates);

  TF_SessionOptions* options = TF_NewSessionOptions();
  if (argc > 1) TF_SetTarget(options, argv[1]);
  TF_Session* session = TF_NewSession(model.graph, options, model.status);
  Check(&model);
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, model.initializers,
                kWeights, NULL, model.status);
  Check(&model);

  TF_Tensor* batch[] = {
      NewTensor(TF_FLOAT, (int64_t[]){kBatch, kSide, kSide, 1}, 4),
      NewTensor(TF_FLOAT, (int64_t[]){kBatch, kClasses}, 2)};
  for (int step = 0; step <= kSteps; ++step) {
    TF_Tensor* result = NULL;
    DrawBatch(&model, TF_TensorData(batch[0]), TF_TensorData(batch[1]));
    TF_SessionRun(session, NULL, inputs, batch, 2, &loss, &result, 1, updates,
                  kWeights, NULL, model.status);
    Check(&model);
    if (step % 20 == 0)
      printf("step %d: loss %.3f\n", step, *(float*)TF_TensorData(result));
    TF_DeleteTensor(result);
  }

  for (int i = 0; i < 2; ++i) TF_DeleteTensor(batch[i]);
  TF_DeleteSession(session, model.status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(model.graph);
  TF_DeleteStatus(model.status);
  return 0;
}
