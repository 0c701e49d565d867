#ifndef TROUPE_RUNTIME_GRAPH_FRAMES_H_
#define TROUPE_RUNTIME_GRAPH_FRAMES_H_

#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace troupe {

// On a node without inputs that belongs in a loop: the names of its frames,
// outermost first.
inline constexpr char kFramePathAttr[] = "_frame";

// Which loop each node is in. Frame 0 is the whole graph; each other is the
// body of a loop made of Enter, Merge, Switch, NextIteration and Exit.
struct Frames {
  static constexpr int kRoot = 0;
  static constexpr int kMaxDepth = 100;

  struct Frame {
    std::string name;
    int parent = kRoot;
    int depth = 0;
  };

  // INVALID_ARGUMENT if a node mixes frames, or an argument or result is in a
  // loop.
  static absl::StatusOr<Frames> Of(const Graph& graph);

  std::vector<std::string> Path(int frame) const;

  std::vector<Frame> frames;  // Parents come first.
  // By node id: where it runs, and where its outputs appear. These differ only
  // for Enter and Exit.
  std::vector<int> of_node;
  std::vector<int> of_outputs;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_FRAMES_H_
