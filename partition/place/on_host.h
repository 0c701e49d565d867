// A worker with an accelerator has a CPU too, and a graph may ask for that.
// These functions give such nodes kOnHostAttr.
#ifndef TROUPE_PARTITION_PLACE_ON_HOST_H_
#define TROUPE_PARTITION_PLACE_ON_HOST_H_

#include "runtime/graph/function_body.h"

namespace troupe {

// Marks a node that asks for a CPU, or uses a variable that does. Its device
// must still be its request, and its inputs must have had their turn.
//
// As in TensorFlow, an op on a variable runs where the variable is, whatever it
// asks for itself. Savers ask for the CPU, and so do many ops of a model that
// was merely exported on one.
void MarkIfOnHost(Node& node);

// The same for each node of a body.
absl::Status MarkBodyOnHost(FunctionBody& body);

// Passes the mark of an If, Case or While on to a body that it runs, whose
// arguments are its last inputs. The mark then holds for all callers.
absl::Status PassHostMarkOn(const Node& caller, FunctionBody& body);

}  // namespace troupe

#endif  // TROUPE_PARTITION_PLACE_ON_HOST_H_
