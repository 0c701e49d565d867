#ifndef TROUPE_CLIENT_C_FUNCTION_H_
#define TROUPE_CLIENT_C_FUNCTION_H_

#include "proto/graph.pb.h"

struct TF_Function {
  troupe::pb::FunctionDef definition;
};

#endif  // TROUPE_CLIENT_C_FUNCTION_H_
