// About how many bytes nodes take, so that a graph which expands past all
// memory is refused before it does.
//
// The copies of a function share its tensors, and so those cost memory only
// when a graph is written out. Names and other attributes cost it at once.
#ifndef TROUPE_RUNTIME_GRAPH_CODEC_NODE_BYTES_H_
#define TROUPE_RUNTIME_GRAPH_CODEC_NODE_BYTES_H_

#include <cstdint>

#include "runtime/graph/graph.h"

namespace troupe {

// The bytes of attributes, with those of their tensors or without.
int64_t BytesWithTensors(const Attributes& attrs);
int64_t BytesWithoutTensors(const Attributes& attrs);

// Adds up the nodes that are made from functions. RESOURCE_EXHAUSTED past 1
// GiB, which their tensors do not count against. One thread at a time may use
// it.
class ExpansionMeter {
 public:
  absl::Status Add(const Node& node);
  absl::Status Add(int64_t bytes);

 private:
  int64_t bytes_ = 0;
};

// Adds up the nodes that are to be written to one protobuf. RESOURCE_EXHAUSTED
// past the 2 GiB that it can hold. One thread at a time may use it.
class ExportMeter {
 public:
  absl::Status Add(const Graph& graph);

 private:
  int64_t bytes_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_CODEC_NODE_BYTES_H_
