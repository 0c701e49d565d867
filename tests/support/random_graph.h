#ifndef TROUPE_TESTS_SUPPORT_RANDOM_GRAPH_H_
#define TROUPE_TESTS_SUPPORT_RANDOM_GRAPH_H_

#include <random>
#include <string>
#include <vector>

#include "proto/graph.pb.h"
#include "runtime/device/kernel_registry.h"

namespace troupe {

// Draws a graph of float vectors, with conditionals, loops and calls, nested
// and in both styles, and with each node on a random task.
//
// Feed "x" and "fault", a scalar. A node with the op FaultPoint passes its
// input on, and is to fail if "fault" equals its attribute `id`.
class RandomGraph {
 public:
  static constexpr char kFaultPoint[] =
      "FaultPoint(x: float32, fault: float32) -> (y: float32) [id: int] "
      "stateful";
  static KernelFactory FaultPointKernel();

  RandomGraph(unsigned seed, int tasks);

  const pb::GraphDef& graph() const { return graph_; }
  const std::vector<std::string>& fetches() const { return fetches_; }
  int fault_points() const { return fault_points_; }

  // The same graph without its device requests.
  pb::GraphDef Unplaced() const;

 private:
  // The tensors that are live together: in the graph, a branch or a loop.
  // The first two are always the scalars "one" and "fault".
  using Values = std::vector<std::string>;

  int Draw(int count) { return static_cast<int>(random_() % count); }
  std::string Pick(const Values& values) {
    return values[2 + Draw(static_cast<int>(values.size()) - 2)];
  }

  pb::NodeDef& AddNode(const std::string& op,
                       const std::vector<std::string>& inputs);
  std::string Result(const pb::NodeDef& node, int index = 0) const;
  std::string Op(const std::string& op,
                 const std::vector<std::string>& inputs) {
    return Result(AddNode(op, inputs));
  }

  std::string Block(Values values, int depth);
  std::string Operation(const Values& values);
  std::string Predicate(const Values& values);
  std::string SwitchAndMerge(const Values& values, int depth);
  std::string EnterAndExit(const Values& values, int depth);
  std::string Functional(const Values& values, int depth);
  template <typename Body>
  pb::AttrValue Function(const Body& body);

  std::mt19937 random_;
  const int tasks_;
  pb::GraphDef graph_;
  pb::FunctionDef* function_ = nullptr;  // The one being drawn, if any.
  std::vector<std::string> fetches_;
  int names_ = 0;
  int fault_points_ = 0;
};

}  // namespace troupe

#endif  // TROUPE_TESTS_SUPPORT_RANDOM_GRAPH_H_
