// Troupe's C++ API. docs/cpp.md is the guide.
#pragma once

#include "client/callable.h"
#include "client/cluster.h"
#include "client/session.h"
#include "runtime/core/tensor.h"
#include "runtime/executor/custom_ops.h"
