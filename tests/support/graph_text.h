// Graphs for tests, one node to a line:
//
//   x = Placeholder() dtype=float32 @/task:1
//   y = AddV2(x, x:0, ^other)
//   one = Const() value=1.5       (also 3i for int32, and true)
//
// Attributes that inputs decide are inferred, and inputs may be defined later
// only for a Merge's last one.
#ifndef TROUPE_TESTS_SUPPORT_GRAPH_TEXT_H_
#define TROUPE_TESTS_SUPPORT_GRAPH_TEXT_H_

#include <string>

#include "proto/graph.pb.h"
#include "runtime/graph/graph.h"

namespace troupe {

Graph ParseGraph(const std::string& text);

// The same, as a serialized GraphDef.
std::string GraphBytes(const std::string& text);

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_GRAPH_TEXT_H_
