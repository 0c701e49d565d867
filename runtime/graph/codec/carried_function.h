// Some of the Xla ops apply a function to scalars: to reduce, to scatter or to
// sort. Such a node carries its function's body in an attribute, so that from
// then on it is an ordinary node, which needs no library and calls nothing.
#ifndef TROUPE_RUNTIME_GRAPH_CODEC_CARRIED_FUNCTION_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_CARRIED_FUNCTION_H_

#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// The attributes of `node` that name a function of scalars.
std::vector<std::string> ScalarFunctionsOf(const Node& node);

// `body` is that of the function in `attr`, with its own calls opened up.
void CarryFunction(const Graph& body, const std::string& attr,
                   Attributes& attrs);

absl::StatusOr<Graph> CarriedFunction(const Attributes& attrs,
                                      const std::string& attr);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_CARRIED_FUNCTION_H_
