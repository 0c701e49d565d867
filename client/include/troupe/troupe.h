// All of Troupe's C++ API. Each part has a header that is its manual, and that
// may be included alone:
//
//   troupe/session.h     loads a model, and holds its graph and variables
//   troupe/callable.h    runs one part of that graph, again and again
//   troupe/tensor.h      the values that go in and come out, and errors
//   troupe/cluster.h     the workers, and the callables that clients share
//   troupe/graph.h       puts one graph together from several
//   troupe/jobs.h        queues training on a cluster that outlives the program
//   troupe/custom_ops.h  adds ops of the program's own
//   troupe/delegate.h    runs single ops for an interpreter, with no cluster
//
// These hold throughout:
//
// - Nothing throws. A failure is an absl::Status, whose message names the file,
//   node or worker at fault. Its code is promised, and its wording is not.
// - A call blocks until its work is done, unless it says otherwise.
// - What is passed by reference, view or span need last only for the call.
// - No object may be destroyed, moved or assigned to while another thread is in
//   a call on it, even if its class is thread-safe.
// - A forked child may destroy its parent's objects and exit, but not use them.
//
// docs/cpp.md is the guide.
#ifndef TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_
#define TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_

#include "troupe/callable.h"
#include "troupe/cluster.h"
#include "troupe/custom_ops.h"
#include "troupe/delegate.h"
#include "troupe/graph.h"
#include "troupe/jobs.h"
#include "troupe/session.h"
#include "troupe/tensor.h"

// The API names nothing in these two. Release 0.1.0's troupe.h included them,
// and a program written for that may rely on it.
#include "runtime/graph/ops/op_registry.h"
#include "runtime/messaging/transport.h"

#endif  // TROUPE_CLIENT_INCLUDE_TROUPE_TROUPE_H_
