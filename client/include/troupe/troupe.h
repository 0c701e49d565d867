// Troupe's C++ API. docs/cpp.md is the guide.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_

#include "runtime/core/tensor.h"
#include "runtime/device/resource.h"
#include "runtime/executor/custom_ops.h"
#include "troupe/callable.h"
#include "troupe/cluster.h"
#include "troupe/delegate.h"
#include "troupe/graph.h"
#include "troupe/jobs.h"
#include "troupe/session.h"

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_
