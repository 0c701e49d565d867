// Troupe's C++ API. docs/cpp.md is the guide.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_

#include "client/callable.h"
#include "client/cluster.h"
#include "client/delegate.h"
#include "client/graph.h"
#include "client/jobs.h"
#include "client/session.h"
#include "runtime/core/resource.h"
#include "runtime/core/tensor.h"
#include "runtime/executor/custom_ops.h"

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_
