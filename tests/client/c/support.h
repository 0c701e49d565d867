// What the C test programs share. They print results and status codes, but no
// messages, so that they print the same whichever library they are linked to.
// An error that they do not expect ends them.
#ifndef TROUPE_TESTS_CLIENT_C_SUPPORT_H_
#define TROUPE_TESTS_CLIENT_C_SUPPORT_H_

#include <stdio.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

// The one status of the program.
TF_Status* Status(void);
void Check(void);
void PrintCode(const char* label);

TF_Output First(TF_Operation* oper);
TF_Tensor* IntTensor(const int64_t* dims, int rank, const int32_t* values);
TF_Tensor* IntScalar(int32_t value);

// Prints an int32, float or string tensor, and deletes it.
void PrintTensor(const char* label, TF_Tensor* tensor);

// Prints the name, op, inputs, control inputs and device.
void PrintOperation(TF_Operation* oper);
int CountOperations(TF_Graph* graph);

TF_Output Finish(TF_OperationDescription* description);
TF_Output Placeholder(TF_Graph* graph, const char* name);  // An int32.
// Deletes `value`.
TF_Output ConstantTensor(TF_Graph* graph, const char* name, TF_Tensor* value);
TF_Output Constant(TF_Graph* graph, const char* name, int32_t value);
TF_OperationDescription* DescribeBinary(TF_Graph* graph, const char* op,
                                        const char* name, TF_Output x,
                                        TF_Output y);
TF_Output Binary(TF_Graph* graph, const char* op, const char* name, TF_Output x,
                 TF_Output y);

// The function "square_plus", which takes x and y and gives x * x + y.
TF_Function* SquarePlus(void);

TF_Buffer* GraphDefOf(TF_Graph* graph);
TF_Session* OpenSession(TF_Graph* graph);
void EndSession(TF_Session* session);

// Prints `fetch`, or the error's code. Feeds `value` unless `feed` is null.
void PrintRun(const char* label, TF_Session* session, const TF_Output* feed,
              int32_t value, TF_Output fetch);

#endif  // TROUPE_TESTS_CLIENT_C_SUPPORT_H_
